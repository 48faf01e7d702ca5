#include "agent/keeper/driver/helper_processes.h"

#include <algorithm>
#include "common/os/files.h"
#include "common/os/system.h"
#include "common/part/files.h"

namespace allstop::agent {
namespace {

constexpr absl::Duration kDyingTime = absl::Seconds(5);

}  // namespace

HelperProcesses::HelperProcesses(const std::string& part_cgroup, ProcessTree& part,
                                 Strangers& strangers)
    : cgroup_(part_cgroup.empty() ? "" : HooksCgroupOf(part_cgroup)),
      part_(part),
      tree_(cgroup_, strangers) {
  check_.set_result(v1::Check::GONE);
}

std::string HelperProcesses::Open() {
  opened_ = true;
  if (!tree_.Expect().ok() || cgroup_.empty()) return "";
  part_.LeaveOut(Cgroup(cgroup_));
  return cgroup_;
}

void HelperProcesses::TakeOver(bool hooks_may_have_run) {
  lost_ = cgroup_.empty() && hooks_may_have_run;
  if (lost_ || (!cgroup_.empty() && Exists(cgroup_))) Open();
}

void HelperProcesses::SignalOnce(const v1::StopPolicy& policy, v1::Receipt& receipt) {
  if (gone() || std::exchange(signalled_, true)) return;
  tree_.ResidentBytes();
  tree_.Signal(policy, receipt);
}

void HelperProcesses::Kill() {
  if (!opened_ || tree_.Concluded()) return;
  v1::Receipt uncounted;  // Without a cgroup, the part's own dying processes would count twice.
  tree_.ResidentBytes();
  if (std::ranges::none_of(killed_, IsAlive)) {
    killed_.clear();
    for (const pid_t pid : tree_.Pids()) killed_.push_back(IdOf(pid).value_or(ProcessId()));
    killed_at_ = BootNow();
  }
  tree_.Kill(uncounted);
}

void HelperProcesses::Look() {
  if (!opened_) return;
  v1::Receipt looked;
  tree_.Check(/*earlier_gone=*/true, looked);
  check_ = looked.checks(0);
  check_.set_resource("hook-processes");
  if (check_.result() == v1::Check::ALIVE) {
    check_.set_detail("a hook or an engine's CLI has left processes");
    // A check hook may leave another at each run, long after the part has become STUCK. Those are
    // no survivors, for which a node would be closed or powered off.
    if (BootNow() - killed_at_ < kDyingTime || std::ranges::none_of(killed_, IsAlive)) {
      check_.clear_result();
      check_.set_never_seen(true);
    }
  } else if (gone() && lost_) {
    check_.set_result(v1::Check::UNKNOWN);
    check_.set_detail("the keeper that ran the hooks was killed, and the part has no cgroup");
    check_.set_never_seen(true);
    check_.set_permanent(true);
  }
}

void HelperProcesses::NameSurvivors(v1::Receipt& receipt) {
  if (check_.result() == v1::Check::ALIVE) tree_.NameSurvivors(receipt);
}

}  // namespace allstop::agent
