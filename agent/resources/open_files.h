// Which processes have a file open or mapped, by /proc. A process that is stuck with its memory
// lock held makes this hang.
#pragma once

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

// The process that has this pid or thread id, unless all of its threads have exited.
std::optional<ProcessId> LiveProcess(pid_t pid);

// Empty if there is no such process.
std::string NameOf(pid_t pid);

// For a receipt. `pid` need not exist.
v1::Process Survivor(pid_t pid, const std::string& resource);
inline constexpr int kMostSurvivors = 16;

// If so, processes outside cannot be seen, and their pids mean something else here.
bool InPidNamespace();

absl::StatusOr<wire::FileId> IdentifyFile(const std::string& path);

struct FileHolders {
  std::vector<ProcessId> found;
  // Those that this account may not inspect. If /proc leaves them out, pid 1 stands for them.
  std::vector<pid_t> hidden;
  // Processes came faster than they could be looked at, so one that keeps forking may be missed.
  bool restless = true;
};

// All but this process.
absl::StatusOr<FileHolders> FindHolders(const wire::FileId& file);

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
