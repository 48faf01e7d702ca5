#include "agent/keeper/containment/leftover_processes.h"

#include <algorithm>

#include "common/os/descendants.h"
#include "common/os/files.h"
#include "common/os/system.h"
#include "common/part/files.h"

namespace allstop::agent {

LeftoverProcesses::LeftoverProcesses(ProcessTree& part, ExemptProcesses& exempt)
    : part_(part),
      cgroup_(part.cgroup() ? HooksCgroupOf(part.cgroup()->path()) : ""),
      tree_(cgroup_, exempt, MarkOf(absl::StrCat("hooks of ", part.own_mark()))),
      stopper_(tree_, exempt) {}

std::string LeftoverProcesses::Open() {
  if (!tree_.ExpectOrphans().ok() || cgroup_.empty()) return "";
  part_.LeaveOut(Cgroup(cgroup_));
  return cgroup_;
}

void LeftoverProcesses::OnHooksStarted(const ProcessId& helper) {
  std::erase_if(hook_runs_, IsPidFree);
  hook_runs_.insert(helper);
}

Leftovers::Group LeftoverProcesses::TakeOver() {
  // A scheduler may have removed the group of `allstop exec`, and hooks have then run without one.
  const bool possible = !cgroup_.empty() && Exists(DirectoryOf(cgroup_));
  if (possible && !Exists(cgroup_)) return Leftovers::Group::kUnused;
  if (possible || cgroup_.empty()) Open();
  if (possible) tree_.ExpectInheritedOrphans();
  return possible ? Leftovers::Group::kUsed : Leftovers::Group::kImpossible;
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

// Helpers that run no hooks call their CLIs past the shims on purpose. Nothing tells whose an
// orphan is, so once a hook has run, it counts as a hook's.
void LeftoverProcesses::FindLaunchersOfHooks(TreeStopper& own, ProcessReport& report) {
  report.past_shims.clear();
  if (hook_runs_.empty()) return;
  const std::set<ProcessId> helpers = tree_.NotOwn();
  std::vector<pid_t> pids = tree_.Pids();
  std::erase_if(pids, [&](pid_t pid) {
    return AnyInLineage(pid, [&](const ProcessId& id) { return helpers.contains(id); });
  });
  for (const ProcessId& id : WithDescendants(hook_runs_)) pids.push_back(id.pid);
  own.FindPastShims(pids, report);
}

}  // namespace allstop::agent
