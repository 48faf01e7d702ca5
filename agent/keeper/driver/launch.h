#pragma once

#include "allstop/internal/v1/keeper.pb.h"
#include "common/base/protos.h"
#include "common/os/subprocess.h"

namespace allstop::agent {

// The program, user, environment and directory with which a part's command starts. It looks
// the user up, which may hang.
absl::StatusOr<SpawnOptions> PlanLaunch(const v1::Command& given);

// The same, for the programs that stop the part's resources.
wire::TrackedResources DescribeJob(const SpawnOptions& options);

}  // namespace allstop::agent
