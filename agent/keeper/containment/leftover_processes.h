// Where hooks and the CLIs of engines run, and what they leave behind. They are the job's own
// programs, so they run under its limits. But the kill of the part's cgroup would cut them short,
// so they have another beside it.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "agent/keeper/containment/exempt_processes.h"
#include "agent/keeper/containment/process_tree.h"
#include "agent/keeper/containment/tree_stopper.h"
#include "agent/keeper/core/leftovers.h"
#include "agent/keeper/core/tasks.h"
#include "common/base/time.h"

namespace allstop::agent {

class LeftoverProcesses {
 public:
  LeftoverProcesses(ProcessTree& part, ExemptProcesses& exempt);

  // Before each helper that may leave any is started. Returns its cgroup, if there is one.
  std::string Open();

  // With this, a later keeper finds what hooks have started outside that cgroup.
  Mark mark_of_hooks() const { return tree_.own_mark(); }

  // For a helper that has been started there in order to run hooks.
  void OnHooksStarted(const ProcessId& helper);

  // For a keeper that replaces a dead one.
  Leftovers::Group TakeOver();

  // `own` is the stopper of the part's tree, which is told what has come through shims.
  ProcessReport Do(ProcessTask::Action action, const v1::StopPolicy& policy, TreeStopper& own);

 private:
  void FindLaunchersOfHooks(TreeStopper& own, ProcessReport& report);

  ProcessTree& part_;
  const std::string cgroup_;
  ProcessTree tree_;
  TreeStopper stopper_;
  // The helpers that run hooks. The latest stays even once it has ended.
  std::set<ProcessId> hook_runs_;
  // The victims of one kill, and its time. They are replaced only once all of them are dead.
  std::vector<ProcessId> killed_;
  BootTime killed_at_;
};

}  // namespace allstop::agent
