#pragma once

#include "agent/resources/shared/shim_call.h"
#include "common/base/status.h"

namespace allstop::resources {

// For srun and sbatch. It tags the names of srun's steps, and only warns of sbatch.
absl::Status ShimSlurm(ShimCall& call);

}  // namespace allstop::resources
