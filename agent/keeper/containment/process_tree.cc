#include "agent/keeper/containment/process_tree.h"

#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <iterator>
#include <utility>

#include "common/os/descendants.h"
#include "common/os/files.h"
#include "common/os/proc.h"
#include "common/os/system.h"
#include "common/os/users.h"
#include "common/part/process_ids.h"
#include "common/part/witness.h"

namespace allstop::agent {
namespace {

constexpr size_t kMostStored = 1024;
constexpr int kMostAdoptionRounds = 100;
constexpr absl::Duration kReapingTime = absl::Milliseconds(200);

size_t DepthOfPidNamespace(pid_t pid) {
  return StatusNumbers(ReadProc(pid, "status"), "NSpid").size();
}

}  // namespace

bool IsDead(pid_t pid) { return !LiveThread(pid) && IdOf(pid); }

void Store(const std::set<ProcessId>& ids, google::protobuf::Map<int32_t, uint64_t>& stored) {
  stored.clear();
  for (auto id = ids.begin(); id != ids.end() && stored.size() < kMostStored; ++id) {
    stored[id->pid] = id->start_ticks;
  }
}

ProcessTree::ProcessTree(const std::string& cgroup, ExemptProcesses& exempt, Mark mark)
    : exempt_(exempt), own_mark_(mark) {
  if (!cgroup.empty()) cgroup_.emplace(cgroup);
}

void ProcessTree::AnnounceLaunch() {
  subreaper_ = IdOf(getpid()).value_or(ProcessId{getpid()});
  mark_ = own_mark_;
}

absl::Status ProcessTree::Launch(SpawnOptions options) {
  if (cgroup_) {
    RETURN_IF_ERROR(cgroup_->Create());
    options.cgroup = cgroup_->path();
  }
  begun_ = true;
  options.mark = mark_;
  ASSIGN_OR_RETURN(launched_, Child::Spawn(options));
  leader_ = launched_->id();
  return absl::OkStatus();
}

absl::Status ProcessTree::TakeChildOf(const ProcessId& reaper, uid_t owner) {
  const std::vector<pid_t> children = ChildrenOf(reaper.pid);
  const std::optional<ProcessId> child = children.size() == 1 ? IdOf(children[0]) : std::nullopt;
  if (!child || !RunsAs(child->pid, owner) || ChildrenOf(reaper.pid) != children ||
      !IsAlive(*child) || !IsAlive(reaper)) {
    return Refused("the keeper cannot see the command's process");
  }
  if (cgroup_) {
    RETURN_IF_ERROR(cgroup_->Create());
    RETURN_IF_ERROR(Enclose(*child));
  } else if (const absl::StatusOr<Cgroup> group = Cgroup::Of(reaper.pid); group.ok()) {
    caller_cgroup_ = *group;
  }
  if (SetMark(child->pid, own_mark_)) mark_ = own_mark_;
  begun_ = has_reaper_ = true;
  subreaper_ = reaper;
  leader_ = *child;
  return absl::OkStatus();
}

absl::Status ProcessTree::Adopt(const ProcessId& root) {
  if (!cgroup_ || !IsAlive(root)) return Refused("the process ", root.pid, " has exited");
  RETURN_IF_ERROR(cgroup_->Create());
  RETURN_IF_ERROR(Enclose(root));
  begun_ = true;
  leader_ = root;
  // What is forked before its parent has been moved needs another round.
  bool moved = true;
  for (int round = 0; moved && round < kMostAdoptionRounds; ++round) {
    moved = false;
    for (const ProcessId& id : Escapees(Members())) {
      moved |= Enclose(id).ok() || escapee_cgroups_.Take(id, *cgroup_, mark_);
    }
  }
  return absl::OkStatus();
}

absl::Status ProcessTree::ExpectOrphans() {
  begun_ = true;
  subreaper_ = IdOf(getpid()).value_or(ProcessId{getpid()});
  // A scheduler may have removed the group of `allstop exec`. It would not remove it a second time,
  // so the group must not be made again.
  if (cgroup_ && !Exists(DirectoryOf(cgroup_->path()))) return Refused("the group above is gone");
  return cgroup_ ? cgroup_->Create() : absl::OkStatus();
}

void ProcessTree::ExpectInheritedOrphans() {
  inherits_orphans_ = true;
  mark_ = own_mark_;
}

// The part's cgroup is right below the process's, so every limit on it still holds.
absl::Status ProcessTree::Enclose(const ProcessId& id) {
  ASSIGN_OR_RETURN(const Cgroup from, Cgroup::Of(id.pid));
  if (from.path() + cgroup_->path().substr(cgroup_->path().rfind('/')) != cgroup_->path()) {
    return Refused("the process ", id.pid, " has moved to another cgroup");
  }
  return IsAlive(id) ? cgroup_->Add(id.pid) : Refused("the process ", id.pid, " has exited");
}

void ProcessTree::TakeOver(const wire::KeeperStatus& last, bool rebooted) {
  keeper_replaced_ = true;
  if (rebooted) return cgroup_.reset();
  // Every status that a keeper writes has its namespace. Without one, anything may have started.
  begun_ = last.cgroup_namespace().empty() || last.has_subreaper() || cgroup_.has_value();
  cgroup_out_of_sight_ =
      cgroup_ && !last.cgroup_namespace().empty() && last.cgroup_namespace() != cgroup_namespace_;
  if (cgroup_out_of_sight_) cgroup_namespace_ = last.cgroup_namespace();
  if (cgroup_) cgroup_->Thaw();  // In case the last keeper died while it was signalling.
  leader_ = {last.leader_pid(), last.leader_start_ticks()};
  subreaper_ = FromProto(last.subreaper());
  has_reaper_ = last.has_reaper();
  mark_ = last.cgroup_namespace().empty() ? own_mark_ : last.mark();
  if (cgroup_ && mark_ != 0 && !cgroup_out_of_sight_) escapee_cgroups_.Recover(*cgroup_, mark_);
  has_unmarked_ = last.has_unmarked();
  for (const auto& escapee : last.escapees()) escapees_.insert({escapee.first, escapee.second});
}

void ProcessTree::NoteForSuccessor(bool census, wire::KeeperStatus& status) {
  status.set_cgroup_namespace(cgroup_namespace_);
  if (cgroup_) status.set_cgroup(cgroup_->path());
  if (subreaper_.pid != 0) *status.mutable_subreaper() = ToProto(subreaper_);
  status.set_has_reaper(has_reaper_);
  status.set_mark(mark_);
  status.set_has_unmarked(has_unmarked_);
  const BootTime start = BootNow();
  const bool skip_walk = std::exchange(skip_next_walk_, false);
  if (!census || start < next_census_) return;
  if (!skip_walk) {
    SearchAdrift();
    Escapees(Members());
  }
  // A program such as `su` resets limits, and so drops the mark. Where only the mark would lead to
  // an escapee's orphans, each census therefore also moves the escapee to a cgroup of ours.
  if (cgroup_ && mark_ != 0 && !cgroup_out_of_sight_ && SubreaperIsLost()) {
    for (const ProcessId& id : escapees_) escapee_cgroups_.Take(id, *cgroup_, mark_);
  }
  Store(escapees_, *status.mutable_escapees());
  next_census_ = start + (BootNow() - start) * 20;  // A twentieth of a core at most.
}

std::optional<ProcessTree::LeaderExit> ProcessTree::Reap() {
  std::optional<LeaderExit> exit;
  int status = 0;
  for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
    if (!launched_ || leader_ended_ || pid != launched_->pid()) continue;
    exit = LeaderExit{ShellExitCode(status), launched_->StartError()};
  }
  if (!exit) exit = FindUnreapedLeader();
  leader_ended_ = leader_ended_ || exit;
  return exit;
}

std::optional<ProcessTree::LeaderExit> ProcessTree::FindUnreapedLeader() {
  if (leader_ended_ || leader_.pid == 0 || LiveThread(leader_.pid)) return std::nullopt;
  const std::optional<ProcessStat> stat = ReadProcessStat(leader_.pid);
  reaping_due_ = std::min(reaping_due_, BootNow() + kReapingTime);
  if (!stat || stat->start_ticks != leader_.start_ticks || BootNow() < reaping_due_) {
    return std::nullopt;
  }
  leader_ended_ = true;
  if (!launched_ && !has_reaper_) return LeaderExit();
  return LeaderExit{ShellExitCode(stat->wait_status)};
}

void ProcessTree::OnReaperReport(const wire::ReaperReport& report) {
  leader_ended_ = leader_ended_ || report.has_exit_code();
  reaper_empty_ = reaper_empty_ || report.empty();
}

void ProcessTree::DismissReaper() {
  if (has_reaper_ && !reaper_empty_) SendSignal(OpenProcess(subreaper_), SIGKILL);
}

std::optional<std::string> ProcessTree::LaunchDirectory() const {
  return launched_ ? launched_->EnteredDirectory() : std::nullopt;
}

std::vector<pid_t> ProcessTree::Pids() {
  std::vector<pid_t> pids = Members();
  for (const ProcessId& id : Escapees(pids)) pids.push_back(id.pid);
  if (MayHaveHiddenProcesses()) {
    const std::set<ProcessId> not_own = NotOwn();
    std::vector<pid_t> parents = pids;
    parents.push_back(subreaper_.pid);
    for (const pid_t parent : parents) {
      std::ranges::copy(HiddenChildrenOf(parent, not_own), std::back_inserter(pids));
    }
  }
  std::sort(pids.begin(), pids.end());
  return pids;
}

std::vector<pid_t> ProcessTree::KnownPids() {
  if (!cgroup_) return Pids();
  std::vector<pid_t> pids = Members();
  for (const ProcessId& id : escapees_) {
    if (IsAlive(id)) pids.push_back(id.pid);
  }
  return pids;
}

std::vector<pid_t> ProcessTree::Members() const {
  if (!cgroup_) return {};
  std::vector<pid_t> members = cgroup_->Pids().value_or(std::vector<pid_t>());
  if (witness_ && IdOf(witness_->pid).value_or(*witness_) == witness_) {
    std::erase(members, witness_->pid);
  }
  return members;
}

void ProcessTree::LookForWitness() {
  if (has_reaper_ && !witness_ && !SubreaperIsLost()) {
    witness_ = FindWitness(subreaper_.pid, leader_.pid);
  }
}

void ProcessTree::DismissWitness() const {
  if (witness_) SendSignal(OpenProcess(*witness_), SIGKILL);
}

// All are found before any is signalled, since a death changes who is whose parent.
std::vector<ProcessId> ProcessTree::Escapees(const std::vector<pid_t>& members) {
  std::set<pid_t> seen;
  std::vector<ProcessId> escapees;
  const std::set<ProcessId> not_own = NotOwn();
  // Most leaders have the mark from their start. Any other tree needs it only without a subreaper,
  // and so gets it here.
  const bool marking = SubreaperIsLost();
  const auto add = [&](const ProcessId& id) {
    if (not_own.contains(id) || id.pid == getpid() || !seen.insert(id.pid).second) return false;
    const bool outside = !std::binary_search(members.begin(), members.end(), id.pid);
    if (outside) escapees.push_back(id);
    if (marking && !SetMark(id.pid, mark_) && outside && !HasMark(id.pid, mark_) && IsAlive(id)) {
      has_unmarked_ = true;
    }
    return true;
  };
  const auto visit = [&](const ProcessId& id, const ProcessStat&, const Fd&) { return add(id); };
  adrift_.clear();
  if (!marking) {
    VisitDescendants(subreaper_, visit);
    for (const ProcessId& id : escapees_) {
      const auto is_not_own = [&](const ProcessId& one) { return not_own.contains(one); };
      if (seen.contains(id.pid) || !IsAlive(id) || AnyInLineage(id.pid, is_not_own)) continue;
      adrift_.insert(id);
      if (add(id)) VisitDescendants(id, visit);
    }
  } else if (begun_) {
    for (const ProcessId& root : RootsWithoutSubreaper(members)) {
      if (!seen.contains(root.pid) && IsAlive(root) && add(root)) VisitDescendants(root, visit);
    }
  }
  escapees_ = {escapees.begin(), escapees.end()};
  return escapees;
}

void ProcessTree::Search() {
  std::optional<std::vector<ProcessId>> found = FindMarked(mark_);
  search_failed_ = !found;
  marked_ = std::move(found).value_or(std::vector<ProcessId>());
}

void ProcessTree::SearchAdrift() {
  if (mark_ == 0 || !begun_ || SubreaperIsLost()) return;
  Search();
  if (marked_.empty()) return;
  const size_t own_depth = DepthOfPidNamespace(getpid());
  for (const ProcessId& id : marked_) {
    if (inherits_orphans_ || DepthOfPidNamespace(id.pid) > own_depth) escapees_.insert(id);
  }
}

std::set<ProcessId> ProcessTree::RootsWithoutSubreaper(const std::vector<pid_t>& members) {
  std::set<ProcessId> roots = escapees_;
  roots.insert(leader_);
  for (const pid_t pid : members) roots.insert(IdOf(pid).value_or(ProcessId()));
  for (const pid_t pid : escapee_cgroups_.Pids()) roots.insert(IdOf(pid).value_or(ProcessId()));
  if (mark_ == 0) {
    mark_ = own_mark_;
    return roots;
  }
  // The agent has moved to a container, and the marked processes are outside it.
  if (cgroup_out_of_sight_) return roots;
  Search();
  roots.insert(marked_.begin(), marked_.end());
  return roots;
}

std::set<ProcessId> ProcessTree::NotOwn() const {
  std::set<ProcessId> others = exempt_.roots();
  if (witness_) others.insert(*witness_);
  if (!left_out_) return others;
  for (const pid_t pid : left_out_->Pids().value_or(std::vector<pid_t>())) {
    others.insert(IdOf(pid).value_or(ProcessId()));
  }
  return others;
}

// A cgroup lists its members whatever /proc hides.
bool ProcessTree::MayHaveHiddenProcesses() const {
  return !cgroup_ && !SubreaperIsLost() && ProcHidesProcesses();
}

bool ProcessTree::SubreaperIsLost() const {
  if (has_reaper_) return !reaper_empty_ && !IsAlive(subreaper_);
  return keeper_replaced_ || subreaper_.pid == 0;
}

bool ProcessTree::SubreaperHasChildren() const {
  if (SubreaperIsLost() || reaper_empty_) return false;
  if (leader_.pid != 0 && !leader_ended_) return true;  // Its exit status is yet to come.
  siginfo_t ignored{};
  if (!has_reaper_ && waitid(P_ALL, 0, &ignored, WEXITED | WNOHANG | WNOWAIT | __WALL) != 0 &&
      errno == ECHILD) {
    return false;
  }
  // A reaper that has just been killed has no children either, which then proves nothing.
  return !HasOnlyDeadChildren(subreaper_.pid, NotOwn()) || !IsAlive(subreaper_);
}

ProcessEvidence ProcessTree::Look(bool killed) {
  return Gather({.has_cgroup = cgroup_.has_value(),
                 .has_caller_cgroup = caller_cgroup_.has_value(),
                 .begun = begun_,
                 .killed = killed,
                 .keeper_replaced = keeper_replaced_,
                 .cgroup_out_of_sight = cgroup_out_of_sight_},
                [this](Question question, ProcessEvidence& evidence) {
                  Answer(question, evidence);
                  // Any walk may have changed these.
                  evidence.search_failed = search_failed_;
                  evidence.has_unmarked = has_unmarked_;
                });
}

void ProcessTree::Answer(Question question, ProcessEvidence& evidence) {
  using Subreaper = ProcessEvidence::Subreaper;
  switch (question) {
    case Question::kIsCgroupPopulated:
      evidence.cgroup_populated = cgroup_->Populated();
      break;
    case Question::kHasSubreaperChildren:
      // In this order, a subreaper that dies in between counts as lost rather than childless.
      evidence.subreaper = SubreaperHasChildren() ? Subreaper::kHasChildren
                           : SubreaperIsLost()    ? Subreaper::kLost
                                                  : Subreaper::kChildless;
      break;
    case Question::kAreMembersUnreaped: {
      const std::vector<pid_t> pids = Pids();
      evidence.members_unreaped =
          std::ranges::all_of(pids, IsDead) &&
          std::ranges::any_of(pids, [](pid_t pid) { return !ChildrenOf(pid).empty(); });
      break;
    }
    case Question::kAreThereEscapees: {
      SearchAdrift();
      const bool any = !Escapees({}).empty();
      // One that has exited since the search may have left a child.
      if (!std::ranges::all_of(std::exchange(marked_, {}), IsAlive)) search_failed_ = true;
      // A childless subreaper may still lead to dead processes.
      evidence.has_escapees = SubreaperIsLost() ? any : !adrift_.empty();
      break;
    }
    case Question::kAreEscapeeCgroupsRemoved:
      evidence.escapee_cgroups_removed = escapee_cgroups_.Remove(NotOwn());
      break;
    case Question::kIsCgroupStillEmpty:
      evidence.cgroup_still_empty = cgroup_->Remove().ok() || !cgroup_->Populated().value_or(true);
      break;
    case Question::kIsCallerCgroupEmpty:
      evidence.caller_cgroup_empty = !caller_cgroup_->Populated().value_or(true);
      break;
  }
}

}  // namespace allstop::agent
