// Which processes have the device files of NVIDIA's driver open.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "agent/resources/claims/open_files.h"
#include "agent/resources/gpu_sources/gpu.h"
#include "common/os/process.h"

namespace allstop::resources {

// Among the processes that `matter`, those with any /dev/nvidiaN open whose N is not in `but`.
absl::StatusOr<FileHolders> FindGpuHolders(const std::set<int>& but, const PidFilter& matter);

// The processes that have a descriptor of that driver's, or may not be inspected. Unset if they
// cannot be listed.
std::optional<std::set<pid_t>> PossibleDriverUsers();

// Each process is looked at once.
class GpuFiles {
 public:
  struct Look {
    ProcessId process;
    pid_t parent = 0;
    // Otherwise nothing is known of its files.
    bool inspected = false;
    // The N of each /dev/nvidiaN.
    std::set<int> minors;
    // It has those, or the driver's control file.
    bool uses_driver = false;
  };

  // Null for a process that is not alive.
  const Look* Of(pid_t pid);

  // Whether GPUs are used through such files here, so that having none open proves something. Ask
  // once the GPUs have been listed.
  bool AreEvidence();
  // Another process has listed them, and found that they are.
  void TakeAsEvidence() { evidence_ = true; }

  // The process behind a pid in the driver's lists. Null if it is dead, or if the process with that
  // number has nothing to do with the driver.
  const Look* Behind(pid_t listed_pid);
  const Look* Behind(const Gpu& gpu, const GpuUser& user);

  // Whether the process has a GPU open, though neither it nor one that it has the files from is
  // `listed`. Its memory, if it has any, is then listed under a pid that leads nowhere.
  bool IsHeir(pid_t pid, const std::set<pid_t>& listed);

  // All heirs on one GPU, but for NVIDIA's own daemons.
  std::vector<pid_t> HeirsOf(int minor_number, const std::set<pid_t>& listed);

 private:
  std::map<pid_t, std::optional<Look>> looks_;
  bool evidence_ = false;
};

}  // namespace allstop::resources
