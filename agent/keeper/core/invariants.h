// What holds of a keeper's state after every round. The tests and the simulation check it.
#pragma once

#include "agent/keeper/core/resource_list.h"
#include "allstop/internal/v1/keeper.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"

namespace allstop::agent {

absl::Status CheckStatus(const wire::KeeperStatus& status);

// `may_settle`: the part's processes are gone, or someone has vouched that they are.
absl::Status CheckEntries(const ResourceList& list, const wire::KeeperStatus& status,
                          bool may_settle);

}  // namespace allstop::agent
