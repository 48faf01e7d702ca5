#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "agent/keeper/containment/escapee_cgroups.h"
#include "agent/keeper/containment/exempt_processes.h"
#include "agent/keeper/core/process_evidence.h"
#include "allstop/internal/v1/caller.pb.h"
#include "allstop/internal/v1/keeper.pb.h"
#include "common/base/protos.h"
#include "common/base/time.h"
#include "common/os/cgroup.h"
#include "common/os/marks.h"
#include "common/os/process.h"
#include "common/os/subprocess.h"
#include "common/os/system.h"

namespace allstop::agent {

// Keeps track of every process that a command has started: those in its cgroup, and those below its
// subreaper. A tree without a subreaper marks its processes, and finds escapees by that mark.
//
// The mark also finds processes that are *adrift*. An orphan in a PID namespace that the job has
// joined, as `apptainer exec instance://` does, goes to that namespace's first process, and so
// past the subreaper.
//
// It only observes. TreeStopper sends the signals, and the core judges the evidence.
class ProcessTree {
 public:
  // `cgroup` may be empty. The `mark` is for when the tree needs one.
  ProcessTree(const std::string& cgroup, ExemptProcesses& exempt, Mark mark = MarkOf(RandomHex(8)));

  // The five ways to get processes. Until one of them, the tree is empty.

  // Starts the leader, with this process as the subreaper. A later keeper takes a status without a
  // subreaper to mean that nothing has started, so the announcement has to precede any saved one.
  void AnnounceLaunch();
  absl::Status Launch(SpawnOptions options);
  // Takes in the only child of a reaper, which has yet to become the command.
  absl::Status TakeChildOf(const ProcessId& reaper, uid_t owner);
  // Takes in a running process and its descendants.
  absl::Status Adopt(const ProcessId& root);
  // Takes in whatever the children that this process starts from now on leave behind.
  absl::Status ExpectOrphans();
  // Likewise for what those of an earlier keeper have left, which only the mark leads to.
  void ExpectInheritedOrphans();
  // Carries on from a keeper that has died. An empty status means that it left none.
  void TakeOver(const wire::KeeperStatus& last, bool rebooted);

  // Adds to a status what a later keeper could not find by itself. Only a `census` renews the list
  // of escapees, since that takes time.
  void NoteForSuccessor(bool census, wire::KeeperStatus& status);
  // The escapees have just been listed, or a walk would slow the death of many processes.
  void SkipNextWalk() { skip_next_walk_ = true; }

  // The members of that group are another tree's, even if they have this one's subreaper.
  void LeaveOut(const Cgroup& group) { left_out_ = group; }

  struct LeaderExit {
    // Only a parent learns it.
    std::optional<int> code;
    absl::Status start_error;
  };

  // Reaps this process's children.
  std::optional<LeaderExit> Reap();
  // A debugger at its prompt keeps a dead process from being reaped, and its parent from hearing.
  // This tells of such a leader once.
  std::optional<LeaderExit> FindUnreapedLeader();
  void OnReaperReport(const wire::ReaperReport& report);
  // For a tree that is gone. A reaper whose children are all exempt or dead would otherwise stay.
  void DismissReaper();
  // Where a launched leader has started. Unset until that is known.
  std::optional<std::string> LaunchDirectory() const;

  const std::optional<Cgroup>& cgroup() const { return cgroup_; }
  const ProcessId& leader() const { return leader_; }
  const ProcessId& subreaper() const { return subreaper_; }
  Mark own_mark() const { return own_mark_; }
  bool has_reaper() const { return has_reaper_; }
  bool SubreaperIsLost() const;
  bool SubreaperHasChildren() const;
  bool MayHaveHiddenProcesses() const;

  // The witness of common/part/witness.h is no process of the tree's, once it has been looked for.
  void LookForWitness();
  const std::optional<ProcessId>& witness() const { return witness_; }
  void DismissWitness() const;

  // The members of the cgroup, sorted.
  std::vector<pid_t> Members() const;
  // The living processes of the tree that are not among the sorted `members`.
  std::vector<ProcessId> Escapees(const std::vector<pid_t>& members);
  // Both together, sorted.
  std::vector<pid_t> Pids();
  // The same without a walk where a cgroup allows that, so with the escapees of the last one.
  std::vector<pid_t> KnownPids();
  const std::set<ProcessId>& known_escapees() const { return escapees_; }
  // Those of the last walk that the subreaper does not lead to.
  const std::set<ProcessId>& adrift() const { return adrift_; }
  // Searches all of the machine's processes for such, so that the next walk has them too.
  void SearchAdrift();
  // The processes below the subreaper that are not the tree's.
  std::set<ProcessId> NotOwn() const;

  // Answers the core's questions, as far as a verdict needs them.
  ProcessEvidence Look(bool killed);

 private:
  absl::Status Enclose(const ProcessId& id);
  std::set<ProcessId> RootsWithoutSubreaper(const std::vector<pid_t>& members);
  void Search();
  void Answer(Question question, ProcessEvidence& evidence);

  std::optional<Cgroup> cgroup_;
  ExemptProcesses& exempt_;
  std::optional<Cgroup> left_out_;
  ProcessId leader_;
  std::optional<Child> launched_;
  bool leader_ended_ = false;
  // From then on, a leader that is dead but has not been reaped is taken to be held by a debugger.
  BootTime reaping_due_ = kNever;
  ProcessId subreaper_;
  bool has_reaper_ = false;
  bool reaper_empty_ = false;
  std::optional<ProcessId> witness_;
  std::string cgroup_namespace_ = NamespaceOf(0, "cgroup");

  // These are as in ProcessEvidence.
  std::optional<Cgroup> caller_cgroup_;
  bool begun_ = false;
  bool keeper_replaced_ = false;
  bool cgroup_out_of_sight_ = false;
  bool search_failed_ = false;
  bool has_unmarked_ = false;

  // As last seen. Without a subreaper, nothing else may lead to them.
  std::set<ProcessId> escapees_;
  std::set<ProcessId> adrift_;
  // What the last search has found.
  std::vector<ProcessId> marked_;
  const Mark own_mark_;
  // Zero until the tree's processes have been given `own_mark_`.
  Mark mark_ = 0;
  bool inherits_orphans_ = false;
  EscapeeCgroups escapee_cgroups_;
  bool skip_next_walk_ = false;
  BootTime next_census_;
};

// Whether the process has no live thread. One that /proc hides is not known to be dead.
bool IsDead(pid_t pid);

// Start ticks by pid, as a keeper's status has processes. It takes only so many.
void Store(const std::set<ProcessId>& ids, google::protobuf::Map<int32_t, uint64_t>& stored);

}  // namespace allstop::agent
