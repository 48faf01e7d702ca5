// Where hooks and the CLIs of engines run, and what they leave behind. They are the job's own
// programs, so they run under its limits, in a cgroup beside the part's. In the part's own, its
// kill would cut them short.
#pragma once

#include <string>

#include "agent/keeper/containment/process_tree.h"

namespace allstop::agent {

class HelperProcesses {
 public:
  // `part_cgroup` may be empty.
  HelperProcesses(const std::string& part_cgroup, ProcessTree& part, Strangers& strangers);

  // Before each helper is started. Returns its cgroup, if there is one.
  std::string Open();

  // For a keeper that replaces a dead one.
  void TakeOver(bool hooks_may_have_run);

  // None of these may be called while a helper runs.
  void SignalOnce(const v1::StopPolicy& policy, v1::Receipt& receipt);
  void Kill();
  void Look();

  // As of the last look.
  bool gone() const { return check_.result() == v1::Check::GONE; }
  const v1::Check& check() const { return check_; }
  // There are some, and none has outlived a kill.
  bool pending() const { return check_.result() == v1::Check::RESULT_UNSPECIFIED; }
  void NameSurvivors(v1::Receipt& receipt);

 private:
  const std::string cgroup_;
  ProcessTree& part_;
  ProcessTree tree_;
  v1::Check check_;
  // What the last kill that found anything new has found, and when.
  std::vector<ProcessId> killed_;
  BootTime killed_at_;
  bool opened_ = false;
  bool signalled_ = false;
  // Without a cgroup, only the keeper that ran a hook inherits its orphans.
  bool lost_ = false;
};

}  // namespace allstop::agent
