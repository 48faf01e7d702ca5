// Whether anything is left of what hooks and the CLIs of engines have started, or of the shared
// services that the part has let go of.
#pragma once

#include "agent/keeper/core/process_evidence.h"
#include "agent/keeper/core/tasks.h"
#include "allstop/v1/job.pb.h"
#include "common/base/time.h"

namespace allstop::agent {

// A helper that is running is among these processes. So while one is, they must be neither looked
// at nor signalled.
class Leftovers {
 public:
  explicit Leftovers(KeeperTasks& tasks);

  // What a keeper that replaces a dead one finds of the leftovers' cgroup.
  enum class Group { kUnused, kUsed, kImpossible };

  void TakeOver(Group group, bool hooks_may_have_run);

  // A helper is about to start. Whatever was found before has to be found again.
  void Expect();

  // Each of these asks for the tasks that it takes, if any.
  void Look();
  // The kill cuts all hooks off in one pass, so one search before the first serves them all.
  void FindPastShimsOnce();
  void SignalOnce();
  void Kill();
  void EndIdleServices(bool kill);
  void ListSurvivors();

  void OnLooked(BootTime now, const ProcessReport& report);
  void OnIdleServices(const ProcessReport& report) { services_left_ = report.services_left; }

  // The rest is as of the last look.

  bool gone() const { return check_.result() == v1::Check::GONE && !services_left_; }
  bool unknown() const { return check_.result() == v1::Check::UNKNOWN; }
  // There are processes, but none of them has outlived a kill.
  bool dying() const { return check_.result() == v1::Check::RESULT_UNSPECIFIED; }
  // Looking again is not expected to change anything.
  bool concluded() const { return gone() || (check_.permanent() && !services_left_); }

  // Adds nothing for what is gone.
  void AddChecks(v1::Receipt& receipt) const;

 private:
  void Ask(ProcessTask::Action action);

  KeeperTasks& tasks_;
  // Since the last helper was started.
  Verdict verdict_;
  v1::Check check_;
  bool expected_ = false;
  bool searched_ = false;
  bool signalled_ = false;
  bool services_left_ = false;
  // Without a cgroup, only the keeper that ran a hook inherits its orphans, and that one is dead.
  bool lost_ = false;
};

}  // namespace allstop::agent
