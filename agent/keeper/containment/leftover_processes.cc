#include "agent/keeper/containment/leftover_processes.h"

#include <algorithm>

#include "common/os/files.h"
#include "common/os/system.h"
#include "common/part/files.h"

namespace allstop::agent {

LeftoverProcesses::LeftoverProcesses(ProcessTree& part, ExemptProcesses& exempt)
    : part_(part),
      cgroup_(part.cgroup() ? HooksCgroupOf(part.cgroup()->path()) : ""),
      tree_(cgroup_, exempt),
      stopper_(tree_, exempt) {}

std::string LeftoverProcesses::Open() {
  if (!tree_.ExpectOrphans().ok() || cgroup_.empty()) return "";
  part_.LeaveOut(Cgroup(cgroup_));
  return cgroup_;
}

bool LeftoverProcesses::TakeOver() {
  const bool exists = !cgroup_.empty() && Exists(cgroup_);
  if (exists || cgroup_.empty()) Open();
  return exists;
}

ProcessReport LeftoverProcesses::Do(ProcessTask::Action action, const v1::StopPolicy& policy) {
  if (action == ProcessTask::Action::kKill && std::ranges::none_of(killed_, IsAlive)) {
    killed_.clear();
    for (const pid_t pid : tree_.Pids()) killed_.push_back(IdOf(pid).value_or(ProcessId()));
    killed_at_ = BootNow();
  }
  ProcessReport report = stopper_.Do(action, policy);
  if (action == ProcessTask::Action::kLook && std::ranges::any_of(killed_, IsAlive)) {
    report.survivor_killed_at = killed_at_;
  }
  return report;
}

}  // namespace allstop::agent
