// Which processes have a file open or mapped, by /proc. A process that is stuck with its memory
// lock held makes this hang.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "allstop/internal/v1/devices.pb.h"
#include "allstop/v1/job.pb.h"
#include "common/base/protos.h"
#include "common/os/process.h"

namespace allstop::resources {

// A file of /proc/PID. Empty if it cannot be read.
std::string ReadProc(pid_t pid, absl::string_view file);

// Empty if there is no such process.
std::string NameOf(pid_t pid);

// For a receipt. `pid` need not exist.
v1::Process Survivor(pid_t pid, const std::string& resource);
inline constexpr int kMostSurvivors = 16;

// If so, processes outside cannot be seen, and their pids mean something else here.
bool InPidNamespace();

absl::StatusOr<wire::FileId> IdentifyFile(const std::string& path);

bool HasOpen(pid_t pid, const wire::FileId& file);

struct FileHolders {
  std::vector<ProcessId> found;
  // Those that this account may not inspect.
  std::vector<pid_t> hidden;
  // Processes kept vanishing before they could be looked at, so a holder that keeps forking may
  // have been missed.
  bool restless = true;
};

// Fails if `found` may not be all.
absl::Status CheckComplete(const FileHolders& holders);

using PidFilter = std::function<bool(pid_t)>;

// Among all processes but this one. `hidden` has only those that `matter`.
absl::StatusOr<FileHolders> FindHolders(const wire::FileId& file, const PidFilter& matter);

// Among the processes that `matter`, those with any /dev/nvidiaN open whose N is not in `but`.
absl::StatusOr<FileHolders> FindGpuHolders(const std::set<int>& but, const PidFilter& matter);

// Whether a process of that name opens GPUs only to serve or watch their users.
bool WatchesGpus(const std::string& name);

// The device files of NVIDIA's driver that processes have open. Each process is looked at once.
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
  // after ListGpus.
  bool AreEvidence();

  // The process behind a pid in the driver's lists. Null if it is dead, or if the process with that
  // number has nothing to do with the driver.
  const Look* Behind(pid_t listed_pid);

  // Whether the process has a GPU open, though neither it nor one that it has the files from is
  // `listed`. Its memory, if it has any, is then listed under a pid that leads nowhere.
  bool IsHeir(pid_t pid, const std::set<pid_t>& listed);

  // All heirs on one GPU, but for NVIDIA's own daemons.
  std::vector<pid_t> HeirsOf(int minor_number, const std::set<pid_t>& listed);

 private:
  std::map<pid_t, std::optional<Look>> looks_;
};

}  // namespace allstop::resources
