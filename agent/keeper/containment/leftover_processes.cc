#include "agent/keeper/containment/leftover_processes.h"

#include <algorithm>

#include "agent/keeper/containment/launcher_watch.h"
#include "common/model/tracked_resources.h"
#include "common/os/descendants.h"
#include "common/os/files.h"
#include "common/os/proc.h"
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

ProcessReport LeftoverProcesses::Do(ProcessTask::Action action, const v1::StopPolicy& policy,
                                    TreeStopper& own) {
  if (action == ProcessTask::Action::kKill && std::ranges::none_of(killed_, IsAlive)) {
    killed_.clear();
    for (const pid_t pid : tree_.Pids()) killed_.push_back(IdOf(pid).value_or(ProcessId()));
    killed_at_ = BootNow();
  }
  ProcessReport report = stopper_.Do(action, policy);
  if (action == ProcessTask::Action::kLook && std::ranges::any_of(killed_, IsAlive)) {
    report.survivor_killed_at = killed_at_;
  }
  if (action == ProcessTask::Action::kPrepare || action == ProcessTask::Action::kFindPastShims) {
    FindLaunchersOfHooks(own, report);
  }
  return report;
}

// A hook that still runs is below its helper, and so not in the tree. The other helpers call their
// CLIs past the shims on purpose.
void LeftoverProcesses::FindLaunchersOfHooks(TreeStopper& own, ProcessReport& report) {
  std::vector<pid_t> pids = tree_.KnownPids();
  if (!tree_.cgroup()) {
    for (const ProcessId& id : WithDescendants({tree_.subreaper()})) pids.push_back(id.pid);
  }
  ProcessReport all;
  own.FindPastShims(pids, all);
  report.past_shims.clear();
  for (const auto& [program, launches] : all.past_shims) {
    for (const wire::Launch& launch : launches) {
      if (!VariableOf(LauncherOf(launch.id()).pid, kHookVariable).empty()) {
        *report.past_shims[program].Add() = launch;
      }
    }
  }
}

}  // namespace allstop::agent
