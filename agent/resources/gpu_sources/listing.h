#pragma once

#include <vector>

#include "agent/resources/gpu_sources/gpu.h"
#include "common/base/status.h"

namespace allstop::resources {

// The GPUs of all makers, as of now. A driver can make it hang. The first call opens the drivers,
// which then stay open for as long as this process lives.
absl::StatusOr<std::vector<Gpu>> ListGpus();

}  // namespace allstop::resources
