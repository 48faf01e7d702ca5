// Who uses the GPUs of makers other than NVIDIA, by two accounts that the kernel keeps.
//
// KFD lists every process that computes on an AMD GPU. It lists them to every account, under the
// host's pids, and until it frees their memory. DRM has no such list, so its clients are found
// through the descriptors of the processes that this one may inspect.
#pragma once

#include <vector>

#include "agent/resources/gpu_sources/gpu.h"

namespace allstop::resources {

// Numbered from `first_index`. The programs of a desktop are not among the users.
std::vector<Gpu> ListKernelGpus(int first_index);

}  // namespace allstop::resources
