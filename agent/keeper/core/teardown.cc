#include "agent/keeper/core/teardown.h"

#include <string>

#include "agent/keeper/core/resource_checks.h"
#include "common/model/outcome.h"

namespace allstop::agent {
namespace {

using Action = ProcessTask::Action;

void AddNamed(const Repeated<v1::Process>& processes, Repeated<v1::Process>& named) {
  for (const v1::Process& process : processes) {
    if (named.size() < kMostNamedProcesses) *named.Add() = process;
  }
}

}  // namespace

Teardown::Teardown(wire::KeeperStatus& status, ResourceList& resources, Leftovers& leftovers,
                   HelperSchedule& helpers, KeeperTasks& tasks)
    : status_(status),
      resources_(resources),
      leftovers_(leftovers),
      helpers_(helpers),
      tasks_(tasks) {
  if (status_.has_kill_at()) {
    ladder_.Resume(FromProto(status_.kill_at()), status_.receipt().has_kill_time());
    follows_signal_ = status_.signal_is_unfinished() && !status_.receipt().has_kill_time();
  }
}

void Teardown::OnRebooted() {
  processes_ = {v1::Check::GONE, "the node has rebooted, which ended every process"};
}

void Teardown::Begin(BootTime now, absl::Duration grace) {
  const bool first = !ladder_.begun();
  ladder_.Begin(now, grace);
  *status_.mutable_kill_at() = ToProto(ladder_.kill_at());
  if (!first) return;
  status_.set_outcome(v1::Part::PENDING);
  if (ladder_.kill_at() <= now) Ask(Action::kHalt);
  Ask(Action::kPrepare);
}

void Teardown::Climb(const Instant& now, const v1::StopPolicy& policy,
                     absl::Duration kill_timeout) {
  now_ = now;
  policy_ = policy;
  kill_timeout_ = kill_timeout;
  winding_up_ = false;
  helpers_.OnLadderBegun();
  phase_ = Phase::kLookAtProcesses;
}

void Teardown::WindUp(const Instant& now) {
  now_ = now;
  winding_up_ = true;
  follows_signal_ = false;
  resources_.KeepOnlyWhatHooksMade();
  KillResources();
  phase_ = Phase::kLookAtLeftovers;
}

bool Teardown::Continue() {
  switch (phase_) {
    case Phase::kIdle:
      return false;
    case Phase::kLookAtProcesses:
      phase_ = LookAtProcesses();
      break;
    case Phase::kLookAtLeftovers:
      phase_ = LookAtLeftovers();
      break;
    case Phase::kEndLeftovers:
      phase_ = EndLeftovers();
      break;
    case Phase::kDecide:
      phase_ = winding_up_ ? ConcludeWindUp() : Decide();
      break;
    case Phase::kNameSurvivors:
      NameSurvivors(resources_, receipt());
      phase_ = Phase::kIdle;
      break;
  }
  return true;
}

Teardown::Phase Teardown::LookAtProcesses() {
  if (!processes_.gone()) Ask(Action::kLook);
  if (follows_signal_) Ask(Action::kFollowSignal);
  return Phase::kLookAtLeftovers;
}

// If this look is skipped, something before the leftovers is not gone or has a helper running. So
// the last look can stand, since it cannot lead to "gone".
Teardown::Phase Teardown::LookAtLeftovers() {
  const bool settled = (processes_.gone() || winding_up_) && LeftoversAreSettled(resources_);
  if (!settled || helpers_.RunsAmongLeftovers()) return Phase::kDecide;
  leftovers_.Look();
  return Phase::kEndLeftovers;
}

Teardown::Phase Teardown::EndLeftovers() {
  helpers_.killing() ? leftovers_.Kill() : leftovers_.SignalOnce();
  leftovers_.EndIdleServices(helpers_.killing());
  return Phase::kDecide;
}

Teardown::Phase Teardown::Decide() {
  switch (ladder_.Next(now_.boot, CheckAll(), kill_timeout_)) {
    case Ladder::Step::kSignal:
      Signal();
      break;
    case Ladder::Step::kKill:
      Kill();
      break;
    case Ladder::Step::kDeclareStuck:
      status_.set_outcome(v1::Part::STUCK);
      break;
    case Ladder::Step::kDeclareGone:
      DeclareGone();
      return Phase::kIdle;
    case Ladder::Step::kWait:
      return status_.outcome() == v1::Part::STUCK ? ListSurvivors() : Phase::kIdle;
  }
  return Phase::kLookAtProcesses;
}

Teardown::Phase Teardown::ConcludeWindUp() {
  v1::Receipt unread;
  wound_up_ = CheckResources(/*processes_gone=*/true, resources_, leftovers_, unread) !=
              Ladder::Found::kSomething;
  return Phase::kIdle;
}

Ladder::Found Teardown::CheckAll() {
  receipt().clear_checks();
  *receipt().add_checks() = processes_.AsCheck("processes");
  const Ladder::Found others = CheckResources(processes_.gone(), resources_, leftovers_, receipt());
  if (processes_.gone()) return others;
  return processes_.concluded() && others != Ladder::Found::kSomething ? Ladder::Found::kHopeless
                                                                       : Ladder::Found::kSomething;
}

void Teardown::Signal() {
  receipt().set_signal(policy_.signal());
  *receipt().mutable_signal_time() = ToProto(now_.wall);
  helpers_.OnSignal(policy_);
  Ask(Action::kSignal);
}

void Teardown::Kill() {
  follows_signal_ = false;
  follow_at_ = kNever;
  const bool first = !receipt().has_kill_time();
  if (first) *receipt().mutable_kill_time() = ToProto(now_.wall);
  if (!processes_.gone()) Ask(first ? Action::kListAndKill : Action::kKill);
  KillResources();
}

void Teardown::KillResources() {
  helpers_.OnKill();
  if (!helpers_.RunsAmongLeftovers()) leftovers_.Kill();
}

void Teardown::DeclareGone() {
  follows_signal_ = false;
  follow_at_ = kNever;
  status_.set_outcome(v1::Part::VERIFIED);
  *receipt().mutable_gone_time() = ToProto(now_.wall);
  receipt().set_memory_released_bytes(status_.resident_bytes());
  receipt().clear_survivors();
  receipt().clear_survivor_count();
}

Teardown::Phase Teardown::ListSurvivors() {
  receipt().clear_survivors();
  receipt().clear_survivor_count();
  if (!processes_.gone()) Ask(Action::kListSurvivors);
  leftovers_.ListSurvivors();
  return Phase::kNameSurvivors;
}

void Teardown::OnTaskDone(const ProcessTask& task, const ProcessReport& report) {
  const bool of_part = task.tree == ProcessTask::Tree::kPart;
  switch (task.action) {
    case Action::kPrepare:
      if (!of_part) break;
      status_.set_resident_bytes(status_.resident_bytes() + report.resident_bytes);
      break;
    case Action::kSignal:
    case Action::kFollowSignal:
      receipt().set_signalled_count(receipt().signalled_count() + report.count);
      if (!of_part) break;
      for (const v1::Moment& moment : report.moments) AddMoment(moment, now_.wall, receipt());
      follows_signal_ = report.follows_signal;
      follow_at_ = report.follow_at;
      break;
    case Action::kListAndKill:
      receipt().set_killed_count(receipt().killed_count() + report.count);
      AddNamed(report.named, *receipt().mutable_killed());
      break;
    case Action::kLook:
      if (of_part) {
        processes_ = Judge(report.evidence);
      } else {
        leftovers_.OnLooked(now_.boot, report);
      }
      break;
    case Action::kListSurvivors:
      receipt().set_survivor_count(receipt().survivor_count() + report.count);
      AddNamed(report.named, *receipt().mutable_survivors());
      break;
    case Action::kSignalIdleServices:
    case Action::kKillIdleServices:
      leftovers_.OnIdleServices(report);
      break;
    case Action::kFindPastShims:
    case Action::kHalt:
    case Action::kKill:
      break;
  }
}

void Teardown::Ask(Action action) {
  tasks_.emplace_back(
      ProcessTask{ProcessTask::Tree::kPart, action, ladder_.kill_at(), helpers_.MayBeSaving()});
}

}  // namespace allstop::agent
