#pragma once

#include <set>
#include <string>
#include <vector>

#include "agent/keeper/containment/exempt_processes.h"
#include "agent/keeper/containment/process_tree.h"
#include "agent/keeper/core/tasks.h"
#include "allstop/internal/v1/keeper.pb.h"
#include "common/base/protos.h"
#include "common/os/process.h"
#include "common/signalling/family.h"

namespace allstop::agent {

// Does the core's tasks on one tree of processes. The job may have used up its user's processes and
// descriptors, so the kill needs no new thread or process, and only a few descriptors.
class TreeStopper {
 public:
  TreeStopper(ProcessTree& tree, ExemptProcesses& exempt) : tree_(tree), exempt_(exempt) {}

  ProcessTree& tree() { return tree_; }

  // Its kSignal is for all processes at once. PartSignaller chooses among them, with the next two.
  ProcessReport Do(ProcessTask::Action action, const v1::StopPolicy& policy);

  std::vector<SeenProcess> See();
  // Reports the launchers past their shims that the last walk has found outside the cgroup.
  void FindEscapeesPastShims(ProcessReport& report);
  // Signals the leader or all, but not those among `except`. Returns how many have got it, and adds
  // those that it knows to `reached`.
  int Signal(const v1::StopPolicy& policy, const std::set<pid_t>& except, std::set<pid_t>& reached);

  // For a tree that has been prepared, and may have started more since.
  void HandOverNewServices();

  // A process that is spared gets the kill but not the polite signal, and so do its descendants.
  void OnCameThroughShim(const ProcessId& id, bool spare);
  void SpareAllNamed(const std::string& name) { spared_names_.insert(name); }
  // Takes over what these two have told the stopper of another tree.
  void KnowShimsOf(const TreeStopper& other);

  // A later keeper spares the same processes, and knows which came through shims.
  void NoteForSuccessor(wire::KeeperStatus& status) const;
  void TakeOver(const wire::KeeperStatus& last);

  // Reports the launchers among `pids` that have not come through a shim.
  void FindPastShims(const std::vector<pid_t>& pids, ProcessReport& report);

 private:
  void Halt();
  void Prepare(ProcessReport& report);
  void ExtendThroughShims();
  void NoteIfPastShim(pid_t pid, const ProcessStat& stat, ProcessReport& report) const;
  void Kill(bool list_victims, ProcessReport& report);
  void KillEscapees(const std::vector<pid_t>& members, ProcessReport& report);
  void Look(ProcessReport& report);
  void ListSurvivors(ProcessReport& report);
  bool HandOverSharedServices(std::vector<pid_t> candidates);
  std::set<pid_t> SparedAmong(const std::vector<pid_t>& pids) const;

  ProcessTree& tree_;
  ExemptProcesses& exempt_;
  std::set<ProcessId> through_shims_;
  std::set<ProcessId> spared_;
  std::set<std::string> spared_names_;
  // Those that had much memory when the tree was prepared.
  std::vector<ProcessId> large_;
  bool signalled_ = false;
  bool killed_ = false;
  bool killed_escapees_ = false;
};

}  // namespace allstop::agent
