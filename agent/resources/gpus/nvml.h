// What NVIDIA's driver says about its GPUs. Its library is loaded at run time, and can hang.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"

namespace allstop::resources {

// The kernel's short name for nvidia-cuda-mps-server.
inline constexpr char kMpsServerName[] = "nvidia-cuda-mps";

struct GpuUser {
  // Need not be alive, nor of this PID namespace, and may be a thread's.
  pid_t pid = 0;
  std::optional<int64_t> bytes;
  bool mps_client = false;
};

// A whole GPU, or a MIG device on one.
struct Gpu {
  bool is_mig() const { return uuid != gpu_uuid; }
  std::string name() const { return absl::StrCat("gpu", index); }

  // These three are those of the whole GPU. The minor number is the N of /dev/nvidiaN.
  int index = 0;
  int minor_number = -1;
  std::string gpu_uuid;
  // Empty if the GPU does not even say that.
  std::string uuid;
  // Why `users` may not be all.
  absl::Status status;
  // The status only says that this account may not see the GPU as a whole. Its MIG devices follow.
  bool only_by_mig = false;
  // Compute, graphics and MPS, each pid once. A whole GPU has those that no MIG device has.
  std::vector<GpuUser> users;
};

absl::StatusOr<std::vector<Gpu>> ListGpus();

// Whether an error of ListGpus only means that the machine has no driver, and the kernel agrees.
bool MeansNoDriver(const absl::Status& status);

}  // namespace allstop::resources
