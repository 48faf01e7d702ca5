// Holding and killing whole process trees where there is no cgroup.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include <set>
#include "common/base/time.h"
#include "common/os/process.h"
#include "common/os/subprocess.h"

namespace allstop {

// The subreapers that have registered in one directory. Each is above one program, and
// exits when the kernel says that it has no child left. It is known by a lock that it holds, so a
// stranger with its pid is never taken for it.
class Subreapers {
 public:
  explicit Subreapers(std::string directory) : directory_(std::move(directory)) {}

  // The command that runs `program` below a new subreaper.
  Argv Command(const Argv& program) const;

  // What that command does. Returns once the program and all that it started are gone.
  absl::Status Hold(const Argv& program) const;

  // An Unknown error if none is alive but one was killed, since what it held may have got away.
  absl::StatusOr<bool> Populated() const;

  // Whether this process is held.
  bool HoldCaller() const;

  // Stops the held processes.
  void Freeze() const;

  // Has the subreapers kill what they hold, including the caller. Does not wait.
  absl::Status Kill() const;

  // Drops the records of subreapers that were killed.
  void ForgetLost() const;

 private:
  struct Census {
    std::vector<ProcessId> alive;
    std::vector<std::string> lost;
  };

  absl::StatusOr<Census> Count() const;

  std::string directory_;
};

// Stops a subreaper, unless it is this process, and its descendants but for `except` and theirs.
// Returns those descendants. A fork storm replaces each process that is killed, as soon as its
// place under the user's limit is free, but a stopped one keeps that place and leaves the
// processor.
std::set<ProcessId> StopDescendants(const ProcessId& subreaper, const std::set<ProcessId>& except);

// Whether /proc is mounted with hidepid. It then leaves out the processes of other accounts, and
// this account's private ones, such as ssh-agent and whatever has run a set-user-ID program.
bool ProcHidesProcesses();

// Whether there is such a process.
bool IsHidden(pid_t pid);

// A walk misses these, and all below them.
std::vector<pid_t> HiddenChildrenOf(pid_t parent, const std::set<ProcessId>& except);

// Sends them `signals`, and returns how many got them.
int SignalHiddenChildren(const ProcessId& parent, const std::vector<int>& signals,
                         const std::set<ProcessId>& except);

// One sweep of SIGKILL below a subreaper, leaving out `except` with their descendants. What slips
// past becomes the subreaper's child, for the next sweep.
void KillDescendants(const ProcessId& subreaper, const std::set<ProcessId>& except = {});

// Whether every child of a subreaper is dead or among `except`, which proves that it has no other
// live descendant. It takes no reaping, which a debugger can prevent.
bool HasOnlyDeadChildren(pid_t subreaper, const std::set<ProcessId>& except = {});

// Stops `root` and kills its descendants. Once it has returned true, none is left, and killing
// `root` lets no orphan go. Otherwise `root` runs on. A tree that the caller is in is left alone.
bool EmptyTree(const ProcessId& root, BootTime deadline);

}  // namespace allstop
