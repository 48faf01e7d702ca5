#include "agent/keeper/containment/part_processes.h"

#include <algorithm>

namespace allstop::agent {

std::vector<pid_t> PartProcesses::Pids() {
  std::vector<pid_t> pids = remote.Pids();
  for (const pid_t pid : tree.Pids()) pids.push_back(pid);
  std::ranges::sort(pids);
  return pids;
}

ProcessReport PartProcesses::Do(const ProcessTask& task, const v1::StopPolicy& policy) {
  if (task.tree == ProcessTask::Tree::kLeftovers) return leftovers.Do(task.action, policy);
  ProcessReport report = stopper.Do(task.action, policy);
  remote.Do(task.action, policy, stopper, report);
  return report;
}

}  // namespace allstop::agent
