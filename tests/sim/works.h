// What jobs make outside their process trees, the shims that tell keepers of it, and the helpers
// that stop and check it.
#pragma once

#include <memory>

#include "allstop/internal/v1/helper.pb.h"
#include "common/base/status.h"
#include "tests/sim/machine.h"

namespace allstop::sim {

// Has a leader that has just started make its job's works, each in its time.
void MakeWorks(World& world, Machine& machine, Process& leader,
               const std::shared_ptr<PartDirectory>& directory);

absl::StatusOr<wire::HelperResponse> RunHelper(World& world, Machine& machine,
                                               const wire::HelperRequest& request);

}  // namespace allstop::sim
