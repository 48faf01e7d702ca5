#include "agent/keeper/containment/part_processes.h"

#include <algorithm>

namespace allstop::agent {

std::vector<pid_t> PartProcesses::Pids() {
  std::vector<pid_t> pids = remote.Pids();
  for (const pid_t pid : tree.Pids()) pids.push_back(pid);
  std::ranges::sort(pids);
  return pids;
}

PartSignaller::Trees PartProcesses::Trees() {
  PartSignaller::Trees trees = remote.Stoppers(stopper);
  trees.insert(trees.begin(), &stopper);
  return trees;
}

ProcessReport PartProcesses::Do(const ProcessTask& task, const v1::StopPolicy& policy) {
  if (task.tree == ProcessTask::Tree::kLeftovers) return leftovers.Do(task.action, policy, stopper);
  using Action = ProcessTask::Action;
  // Once the ladder has begun, no launcher counts as having returned.
  if (task.action == Action::kPrepare) launchers.End();
  if (task.action == Action::kSignal || task.action == Action::kFollowSignal) {
    return signaller.Advance(Trees(), policy, task);
  }
  if (task.action == Action::kListAndKill) signaller.BeforeKill(policy);
  ProcessReport report = stopper.Do(task.action, policy);
  remote.Do(task.action, policy, stopper, report);
  if (task.action == Action::kFindPastShims) launchers.Update(report);
  return report;
}

}  // namespace allstop::agent
