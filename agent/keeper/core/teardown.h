#pragma once

#include <algorithm>

#include "agent/keeper/core/helper_schedule.h"
#include "agent/keeper/core/ladder.h"
#include "agent/keeper/core/leftovers.h"
#include "agent/keeper/core/process_evidence.h"
#include "agent/keeper/core/resource_list.h"
#include "agent/keeper/core/tasks.h"
#include "allstop/internal/v1/keeper.pb.h"
#include "common/base/time.h"

namespace allstop::agent {

// Takes a part's processes, resources and leftovers up the ladder, and writes the outcome and the
// receipt. It is the only code that calls a part VERIFIED or STUCK.
class Teardown {
 public:
  // Carries on the ladder that `status` tells of, if any.
  Teardown(wire::KeeperStatus& status, ResourceList& resources, Leftovers& leftovers,
           HelperSchedule& helpers, KeeperTasks& tasks);

  void OnRebooted();

  // Starts the ladder. On one that has started, it can only bring the kill forward.
  void Begin(BootTime now, absl::Duration grace);
  bool begun() const { return ladder_.begun(); }

  // Starts a pass: look at everything, take the ladder's next step, and so on until it has to wait.
  void Climb(const Instant& now, const v1::StopPolicy& policy, absl::Duration kill_timeout);

  // Starts a pass for a part that someone has vouched for. It only kills what hooks have left, and
  // changes nothing in the outcome.
  void WindUp(const Instant& now);
  bool wound_up() const { return wound_up_; }

  // Takes the pass a little further. The tasks that this asks for have to be done before the next
  // call. Returns false if no pass is under way.
  bool Continue();
  void OnTaskDone(const ProcessTask& task, const ProcessReport& report);

  bool follows_signal() const { return follows_signal_; }
  bool processes_gone() const { return processes_.gone(); }
  // When the next pass is due if nothing happens before.
  BootTime wake_at() const { return std::min(ladder_.wake_at(), follow_at_); }

 private:
  // What Continue does next.
  enum class Phase {
    kIdle,
    kLookAtProcesses,
    kLookAtLeftovers,
    kEndLeftovers,
    kDecide,
    kNameSurvivors,
  };

  Phase LookAtProcesses();
  Phase LookAtLeftovers();
  Phase EndLeftovers();
  Phase Decide();
  Phase ConcludeWindUp();
  Ladder::Found CheckAll();
  void Signal();
  void Kill();
  void KillResources();
  void DeclareGone();
  Phase ListSurvivors();
  void Ask(ProcessTask::Action action);
  v1::Receipt& receipt() { return *status_.mutable_receipt(); }

  wire::KeeperStatus& status_;
  ResourceList& resources_;
  Leftovers& leftovers_;
  HelperSchedule& helpers_;
  KeeperTasks& tasks_;
  Ladder ladder_;
  // GONE is final.
  Verdict processes_;
  bool wound_up_ = false;
  // As in ProcessReport.
  bool follows_signal_ = false;
  BootTime follow_at_ = kNever;

  // Of the pass that is under way.
  Phase phase_ = Phase::kIdle;
  bool winding_up_ = false;
  Instant now_;
  v1::StopPolicy policy_;
  absl::Duration kill_timeout_;
};

}  // namespace allstop::agent
