#include "agent/keeper/core/leftovers.h"

#include <utility>

#include "common/model/outcome.h"

namespace allstop::agent {
namespace {

using Action = ProcessTask::Action;

constexpr absl::Duration kDyingTime = absl::Seconds(5);

}  // namespace

Leftovers::Leftovers(KeeperTasks& tasks) : tasks_(tasks) { check_.set_result(v1::Check::GONE); }

void Leftovers::TakeOver(Group group, bool hooks_may_have_run) {
  lost_ = group == Group::kImpossible && hooks_may_have_run;
  if (lost_ || group == Group::kUsed) Expect();
}

void Leftovers::Expect() {
  expected_ = true;
  verdict_ = {};
}

void Leftovers::Look() {
  if (expected_ && !verdict_.gone()) Ask(Action::kLook);
}

void Leftovers::FindPastShimsOnce() {
  if (!std::exchange(searched_, true)) Ask(Action::kFindPastShims);
}

void Leftovers::SignalOnce() {
  if (check_.result() == v1::Check::GONE || std::exchange(signalled_, true)) return;
  Ask(Action::kPrepare);
  Ask(Action::kSignal);
}

void Leftovers::Kill() {
  if (!expected_ || verdict_.concluded()) return;
  Ask(Action::kPrepare);
  Ask(Action::kKill);
}

// Whoever uses a service once the part and its hooks have no process left is another job.
void Leftovers::EndIdleServices(bool kill) {
  services_left_ = false;
  if (gone()) Ask(kill ? Action::kKillIdleServices : Action::kSignalIdleServices);
}

void Leftovers::ListSurvivors() {
  if (check_.result() == v1::Check::ALIVE) Ask(Action::kListSurvivors);
}

void Leftovers::OnLooked(BootTime now, const ProcessReport& report) {
  verdict_ = Judge(report.evidence);
  check_ = verdict_.AsCheck("hook-processes");
  if (verdict_.result == v1::Check::ALIVE) {
    check_.set_detail("a hook or an engine's CLI has left processes");
    // A check hook may leave a new process at each run, long after the part has become STUCK. A
    // survivor can get its node closed or powered off, so only one that outlives a kill counts.
    if (now < report.survivor_killed_at + kDyingTime) {
      check_.clear_result();
      check_.set_never_seen(true);
    }
  } else if (verdict_.gone() && lost_) {
    check_.set_result(v1::Check::UNKNOWN);
    check_.set_detail("the keeper that ran the hooks was killed, and the part has no cgroup");
    check_.set_never_seen(true);
    check_.set_permanent(true);
  }
}

void Leftovers::AddChecks(v1::Receipt& receipt) const {
  if (services_left_) {
    AddCheck(receipt, "ssh-master", v1::Check::RESULT_UNSPECIFIED,
             "it is being ended or handed over");
    receipt.mutable_checks()->rbegin()->set_never_seen(true);
  }
  if (check_.result() != v1::Check::GONE) *receipt.add_checks() = check_;
}

void Leftovers::Ask(Action action) {
  tasks_.emplace_back(ProcessTask{ProcessTask::Tree::kLeftovers, action});
}

}  // namespace allstop::agent
