// Starting a keeper without an agent.
#pragma once

#include <string>

#include "allstop/internal/v1/keeper.pb.h"
#include "allstop/v1/job.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"

namespace allstop::cli {

// It has no cgroup, and a lease that never ends.
wire::KeeperSetup StandaloneSetup(const std::string& job_id, const v1::JobSpec& spec,
                                  const std::string& runtime_directory);

// Starts a part's first keeper, for this process's account, and returns once it is ready.
absl::Status StartStandaloneKeeper(wire::KeeperSetup setup);

// Does nothing while the part has a keeper, or once its directory is gone.
void ReplaceStandaloneKeeper(const wire::KeeperSetup& setup);

}  // namespace allstop::cli
