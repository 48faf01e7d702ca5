// One look at a job's processes: who descends from whom, and what each is to a polite signal.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/os/process.h"

namespace allstop {

struct SeenProcess {
  ProcessId id() const { return {pid, stat.start_ticks}; }

  pid_t pid = 0;
  ProcessStat stat;
  // It stands for work elsewhere, such as a container or a step, which gets the signal there.
  bool spared = false;

  // The rest takes longer to read, and matters only if some process handles the signal.

  std::vector<std::string> command;
  std::string wait_channel;
  SignalMask pending = 0;
  // The names of the pipes that are its standard input, and its two outputs.
  std::string input;
  std::vector<std::string> outputs;
  // It has /dev/fuse open.
  bool serves_files = false;
  // A child of its has been seen to exit with a status other than 0.
  bool has_failed_child = false;
};

enum class SignalRole {
  // Any program that is none of the others. If it handles the signal, it has something to save.
  kProgram,
  // If it handles the signal, it has a trap.
  kShell,
  // It passes the signal on to its command, or dies of it, and ends when that does.
  kWrapper,
  // It starts ranks, perhaps on other nodes too. It kills them soon after a signal to itself, and
  // also once one of them has failed.
  kLauncher,
  // Others need it while they save, although it may handle the signal: a FUSE server, a tunnel, or
  // one of PyTorch's DataLoader workers.
  kHelper,
  // `allstop exec`, its reaper or its keeper, for a job within the job.
  kInnerJob,
};

// The processes have to outlive it.
class Family {
 public:
  using Processes = std::vector<const SeenProcess*>;

  Family(const std::vector<SeenProcess>& processes, int signal);

  const SeenProcess* Find(const ProcessId& id) const;
  const SeenProcess* ParentOf(const SeenProcess& process) const;
  const Processes& ChildrenOf(const SeenProcess& process) const;
  const Processes& roots() const { return roots_; }
  // Parents come first, here and in the next two.
  const Processes& all() const { return all_; }
  Processes DescendantsOf(const SeenProcess& process) const;
  Processes AncestorsOf(const SeenProcess& process) const;

  SignalRole RoleOf(const SeenProcess& process) const;
  bool Handles(const SeenProcess& process) const;
  bool HasExitTrap(const SeenProcess& process) const;
  // For a shell's child. The shell runs a trap only once such a command has ended.
  bool IsInForeground(const SeenProcess& child) const;

 private:
  int signal_;
  std::map<pid_t, const SeenProcess*> by_pid_;
  std::map<pid_t, Processes> children_;
  Processes roots_;
  Processes all_;
};

// It has a handler for the signal, or has blocked it in order to wait for it.
bool HandlesSignal(const ProcessStat& stat, int signal);

// For an interpreter, that is its script.
bool RunsSameProgram(const SeenProcess& one, const SeenProcess& other);

// It does nothing but wait for a child to exit.
bool WaitsForChild(const SeenProcess& process);

}  // namespace allstop
