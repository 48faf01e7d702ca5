#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "agent/keeper/containment/annexes.h"
#include "agent/keeper/containment/strangers.h"
#include "agent/keeper/core/resource.h"
#include "allstop/internal/v1/caller.pb.h"
#include "allstop/internal/v1/keeper.pb.h"
#include "common/base/protos.h"
#include "common/base/time.h"
#include "common/os/cgroup.h"
#include "common/os/marks.h"
#include "common/os/process.h"
#include "common/os/subprocess.h"

namespace allstop::agent {

// Every process that a command has started. There are two witnesses, and each that exists has to
// see nothing: the part's cgroup, and its subreaper, a subreaper that inherits every orphan. The
// subreaper catches a process that was allowed to move itself to another cgroup. With neither,
// nothing can be proved. A tree without a subreaper marks such processes, and keeps them in
// annexes.
class ProcessTree : public Resource {
 public:
  // `cgroup` may be empty.
  ProcessTree(const std::string& cgroup, Strangers& strangers);

  // The five ways to get processes. Until one of them, the tree is empty.

  // Starts the leader, with this process as the subreaper. The announcement comes before any status
  // is saved, since a successor takes one without a subreaper to mean that nothing has started.
  void AnnounceLaunch();
  absl::Status Launch(SpawnOptions options);
  // Takes in the only child of a reaper, which has yet to become the command.
  absl::Status Hold(const ProcessId& reaper, uid_t owner);
  // Takes in a running process and its descendants.
  absl::Status Adopt(const ProcessId& root);
  // Takes in whatever the children that this process starts from now on leave behind.
  absl::Status Expect();
  // Carries on from a keeper that has died. An empty status means that it left none.
  void TakeOver(const wire::KeeperStatus& last, bool rebooted);

  // Notes what a successor could not find by itself. A census of the processes takes time.
  void Bequeath(bool census, wire::KeeperStatus& status);

  const ProcessId& leader() const { return leader_; }
  const ProcessId& subreaper() const { return subreaper_; }
  bool has_reaper() const { return has_reaper_; }

  void OnReaperReport(const wire::ReaperReport& report);
  // Once the tree is gone. A reaper that still has strangers or the dead as children would stay.
  void DismissReaper();
  // Where a launched leader has started. Unset until that is known.
  std::optional<std::string> LaunchDirectory() const;

  struct LeaderExit {
    // Only a parent learns it.
    std::optional<int> code;
    absl::Status start_error;
  };

  // Reaps this process's children.
  std::optional<LeaderExit> Reap();

  // The members of that group are another tree's, even if they have this one's subreaper.
  void LeaveOut(const Cgroup& group) { left_out_ = group; }

  // The process has come through a shim. If it is to be spared, it and its descendants get the kill
  // but not the polite signal.
  void Introduce(const ProcessId& id, bool spare);
  void SpareAllNamed(const std::string& name) { spared_names_.insert(name); }

  // Sorted.
  std::vector<pid_t> Pids();

  void Halt() override;
  int64_t ResidentBytes() override;
  void Signal(const v1::StopPolicy& policy, v1::Receipt& receipt) override;
  void Kill(v1::Receipt& receipt) override;
  bool Check(bool earlier_gone, v1::Receipt& receipt) override;
  bool Concluded() const override;
  void NameSurvivors(v1::Receipt& receipt) override;

 private:
  struct Verdict {
    v1::Check::Result result;
    std::string detail;
    bool permanent = false;
  };

  absl::Status Enclose(const ProcessId& id);
  std::optional<LeaderExit> FindUnreapedLeader();
  std::vector<pid_t> Members() const;
  bool OnlyAwaitsReaping();

  // The living processes of the tree that are not among the sorted `members`.
  std::vector<ProcessId> Escapees(const std::vector<pid_t>& members);
  std::set<ProcessId> RootsWithoutSubreaper(const std::vector<pid_t>& members);
  bool HandOverSharedServices(std::vector<pid_t> candidates);
  std::set<ProcessId> NotOwn() const;
  std::set<pid_t> SparedAmong(const std::vector<pid_t>& pids) const;
  void KillEscapees(const std::vector<pid_t>& members);

  bool MayHaveHiddenProcesses() const;
  bool SubreaperIsLost() const;
  bool SubreaperHasChildren() const;
  Verdict Judge();

  std::optional<Cgroup> cgroup_;
  Strangers& strangers_;
  std::optional<Cgroup> left_out_;
  ProcessId leader_;
  std::optional<Child> launched_;
  bool leader_ended_ = false;
  // From then on, a leader that is dead but has not been reaped is taken to be held by a debugger.
  BootTime reaping_due_ = kNever;
  ProcessId subreaper_;
  bool has_reaper_ = false;
  bool reaper_empty_ = false;
  // Whether any process may ever have been the tree's.
  bool begun_ = false;
  bool successor_ = false;
  // Where the processes of a tree without a cgroup of its own were born.
  std::optional<Cgroup> birthplace_;
  // The escapees as last seen. Without a subreaper, nothing else leads to them.
  std::set<ProcessId> tracked_;
  Mark mark_ = 0;
  Annexes annexes_;
  // The last search for marked processes gave up.
  bool search_failed_ = false;
  // A process outside the cgroup could not be marked, so its orphans could not be found.
  bool has_unmarked_ = false;
  std::set<ProcessId> introduced_;
  std::set<ProcessId> spared_;
  std::set<std::string> spared_names_;
  // Programs that have shims, and were found running without having come through them.
  std::set<std::string> unfollowed_;
  std::string namespace_ = NamespaceOf(0, "cgroup");
  // The cgroup's path means something else, or nothing, in this process's namespace.
  bool blind_ = false;
  // By memory, when the ladder began.
  std::vector<ProcessId> large_;
  // After the signal, which took a census of its own, and after a kill that a census would slow.
  bool skip_next_walk_ = false;
  BootTime next_census_;
  bool signalled_ = false;
  bool killing_ = false;
  bool swept_ = false;
  // The last verdict.
  Verdict verdict_{};
};

}  // namespace allstop::agent
