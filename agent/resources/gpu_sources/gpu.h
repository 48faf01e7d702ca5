// A GPU and its users, in the same terms for every maker.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "allstop/internal/v1/devices.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"

namespace allstop::resources {

struct GpuUser {
  // Need not be alive, nor of this PID namespace, and may be a thread's.
  pid_t pid = 0;
  std::optional<int64_t> bytes;
  bool mps_client = false;
  // The source knows that the process which has this number here is not the one that it means.
  bool foreign = false;
  // Filled in by the watcher.
  wire::GpuArrival arrival;
};

// A whole GPU, or a MIG device on one.
struct Gpu {
  enum class Source { kNvml, kKernel };

  bool is_mig() const { return uuid != gpu_uuid; }
  std::string name() const { return absl::StrCat("gpu", index); }

  Source source = Source::kNvml;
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

}  // namespace allstop::resources
