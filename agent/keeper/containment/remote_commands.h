#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "agent/keeper/containment/exempt_processes.h"
#include "agent/keeper/containment/process_tree.h"
#include "agent/keeper/containment/tree_stopper.h"

namespace allstop::agent {

// The commands that the job has run on this machine over ssh. Each is a tree of its own, below its
// own reaper, and with a cgroup right below that of its login, whose limits therefore still hold.
class RemoteCommands {
 public:
  explicit RemoteCommands(ExemptProcesses& exempt) : exempt_(exempt) {}

  size_t size() const { return commands_.size(); }
  bool Has(const ProcessId& reaper) const { return commands_.contains(reaper); }

  // Takes in the only child of a reaper, which has yet to become the command. It gets no cgroup if
  // `tag` is empty, or if this process may make none there.
  absl::Status Add(const ProcessId& reaper, uid_t owner, const std::string& tag);

  // A job may run any number of commands, so each is forgotten once it is seen to be gone.
  void OnReport(const ProcessId& reaper, const wire::ReaperReport& report, bool may_forget);

  // These are as in ProcessTree. If the record of the commands is `lost`, they are never gone.
  void TakeOver(const wire::KeeperStatus& last, bool lost);
  void NoteForSuccessor(bool census, wire::KeeperStatus& status);
  void DismissReapers();
  std::vector<pid_t> Pids();
  // Also those of the latest commands that have been forgotten, unless the pid is another's now.
  std::vector<pid_t> ReaperPids() const;

  // They know what `own` has been told of shims.
  std::vector<TreeStopper*> Stoppers(const TreeStopper& own);

  // Does to each tree what `own` has just done to the part's own, and adds that to its report.
  void Do(ProcessTask::Action action, const v1::StopPolicy& policy, const TreeStopper& own,
          ProcessReport& report);

 private:
  struct Command {
    Command(const std::string& cgroup, ExemptProcesses& exempt)
        : tree(cgroup, exempt), stopper(tree, exempt) {}

    ProcessTree tree;
    TreeStopper stopper;
    wire::KeeperStatus noted;
  };

  ExemptProcesses& exempt_;
  // By reaper.
  std::map<ProcessId, Command> commands_;
  std::deque<ProcessId> former_reapers_;
};

}  // namespace allstop::agent
