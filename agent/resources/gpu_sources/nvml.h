// What NVIDIA's driver says about its GPUs. Its library is loaded at run time, and can hang.
#pragma once

#include <vector>

#include "agent/resources/gpu_sources/gpu.h"
#include "common/base/status.h"

namespace allstop::resources {

// The kernel's short name for nvidia-cuda-mps-server.
inline constexpr char kMpsServerName[] = "nvidia-cuda-mps";

absl::StatusOr<std::vector<Gpu>> ListNvidiaGpus();

// Whether an error of ListNvidiaGpus only means that the machine has no driver, and the kernel
// agrees.
bool MeansNoDriver(const absl::Status& status);

}  // namespace allstop::resources
