#include "agent/keeper/containment/process_tree.h"

#include <sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <csignal>

#include "absl/time/clock.h"
#include "agent/keeper/containment/shared_services.h"
#include "common/base/printable.h"
#include "common/model/outcome.h"
#include "common/model/signals.h"
#include "common/os/background.h"
#include "common/os/descendants.h"
#include "common/os/files.h"
#include "common/os/system.h"
#include "common/os/users.h"
#include "common/part/job_socket.h"
#include "common/part/process_ids.h"

namespace allstop::agent {
namespace {

constexpr int kMostNamed = 16;
constexpr size_t kMostBequeathed = 1024;
constexpr int kMostAdoptionRounds = 100;
constexpr int64_t kLargeProcess = 256 << 20;
constexpr size_t kMostHelped = 8;
constexpr size_t kManyProcesses = 64;
constexpr absl::Duration kReapingTime = absl::Milliseconds(200);

void Name(const std::vector<pid_t>& pids, bool with_wait_channel, Repeated<v1::Process>& named) {
  for (size_t i = 0; i < pids.size() && named.size() < kMostNamed; ++i) {
    const std::optional<ProcessStat> stat = ReadProcessStat(pids[i]);
    if (!stat && !IsHidden(pids[i])) continue;
    v1::Process& process = *named.Add();
    process.set_pid(pids[i]);
    if (!stat) {
      process.set_name("hidden by /proc");
      continue;
    }
    process.set_name(Printable(stat->name));
    process.set_state(std::string(1, stat->state));
    if (with_wait_channel) process.set_wait_channel(Printable(WaitChannel(pids[i])));
  }
}

// A dying process frees its memory on one core, and closes its devices only afterwards. With
// process_mrelease a second core shares the work, if it begins before the process has noticed.
void KillAndHelpToFree(const ProcessId& id) {
  const bool started = StartThread([id] {
    const Fd pidfd = OpenProcess(id);
    if (SendSignal(pidfd, SIGKILL)) syscall(SYS_process_mrelease, pidfd.get(), 0);
  });
  // A head start on the kill of the whole cgroup, which does not need the thread.
  if (started) absl::SleepFor(absl::Microseconds(500));
}

// One that /proc hides is not known to be.
bool IsDead(pid_t pid) { return !LiveThread(pid) && IdOf(pid); }

void ForgetTheReaped(std::set<ProcessId>& ids) {
  std::erase_if(ids, [](const ProcessId& id) { return IdOf(id.pid) != id; });
}

template <typename Ids>
std::vector<pid_t> PidsOf(const Ids& ids) {
  std::vector<pid_t> pids;
  pids.reserve(ids.size());
  for (const ProcessId& id : ids) pids.push_back(id.pid);
  return pids;
}

void Store(const std::set<ProcessId>& ids, google::protobuf::Map<int32_t, uint64_t>& stored) {
  stored.clear();
  for (auto id = ids.begin(); id != ids.end() && stored.size() < kMostBequeathed; ++id) {
    stored[id->pid] = id->start_ticks;
  }
}

}  // namespace

ProcessTree::ProcessTree(const std::string& cgroup, Strangers& strangers) : strangers_(strangers) {
  if (!cgroup.empty()) cgroup_.emplace(cgroup);
}

void ProcessTree::AnnounceLaunch() {
  subreaper_ = IdOf(getpid()).value_or(ProcessId{getpid()});
  mark_ = NewMark();
}

absl::Status ProcessTree::Launch(SpawnOptions options) {
  if (cgroup_) {
    RETURN_IF_ERROR(cgroup_->Create());
    options.cgroup = cgroup_->path();
  }
  begun_ = true;
  options.mark = mark_;
  ASSIGN_OR_RETURN(launched_, Child::Spawn(options));
  leader_ = IdOf(launched_->pid()).value_or(ProcessId{launched_->pid()});
  return absl::OkStatus();
}

absl::Status ProcessTree::Hold(const ProcessId& reaper, uid_t owner) {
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
    birthplace_ = *group;
  }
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
      moved |= Enclose(id).ok() || annexes_.Take(id, *cgroup_, mark_);
    }
  }
  return absl::OkStatus();
}

absl::Status ProcessTree::Expect() {
  begun_ = true;
  subreaper_ = IdOf(getpid()).value_or(ProcessId{getpid()});
  verdict_ = {};
  // A scheduler may have removed its caller's group, and would not remove it again.
  if (cgroup_ && !Exists(DirectoryOf(cgroup_->path()))) return Refused("the group above is gone");
  return cgroup_ ? cgroup_->Create() : absl::OkStatus();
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
  successor_ = true;
  if (rebooted) {
    cgroup_.reset();
    verdict_ = {v1::Check::GONE, "the node has rebooted, which ended every process"};
    return;
  }
  // Every status that a keeper writes has its namespace.
  begun_ = last.cgroup_namespace().empty() || last.has_subreaper() || cgroup_.has_value();
  blind_ = cgroup_ && !last.cgroup_namespace().empty() && last.cgroup_namespace() != namespace_;
  if (blind_) namespace_ = last.cgroup_namespace();
  if (cgroup_) cgroup_->Thaw();  // In case the last keeper died while it was signalling.
  leader_ = {last.leader_pid(), last.leader_start_ticks()};
  subreaper_ = FromProto(last.subreaper());
  has_reaper_ = last.has_reaper();
  mark_ = last.mark();
  if (cgroup_ && mark_ != 0 && !blind_) annexes_.Recover(*cgroup_, mark_);
  has_unmarked_ = last.has_unmarked();
  for (const auto& escapee : last.escapees()) tracked_.insert({escapee.first, escapee.second});
  for (const auto& spared : last.spared()) spared_.insert({spared.first, spared.second});
  introduced_ = spared_;
}

void ProcessTree::Bequeath(bool census, wire::KeeperStatus& status) {
  status.set_cgroup_namespace(namespace_);
  if (cgroup_) status.set_cgroup(cgroup_->path());
  if (subreaper_.pid != 0) *status.mutable_subreaper() = ToProto(subreaper_);
  status.set_has_reaper(has_reaper_);
  status.set_mark(mark_);
  status.set_has_unmarked(has_unmarked_);
  Store(spared_, *status.mutable_spared());
  const BootTime start = BootNow();
  const bool skip_walk = std::exchange(skip_next_walk_, false);
  if (!census || start < next_census_) return;
  if (!skip_walk) Escapees(Members());
  if (cgroup_ && mark_ != 0 && !blind_ && SubreaperIsLost()) {
    for (const ProcessId& id : tracked_) annexes_.Take(id, *cgroup_, mark_);
  }
  Store(tracked_, *status.mutable_escapees());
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

// A debugger at its prompt keeps a dead process from being reaped, and its parent from hearing.
std::optional<ProcessTree::LeaderExit> ProcessTree::FindUnreapedLeader() {
  if (leader_ended_ || leader_.pid == 0 || LiveThread(leader_.pid)) return std::nullopt;
  const std::optional<ProcessStat> stat = ReadProcessStat(leader_.pid);
  reaping_due_ = std::min(reaping_due_, BootNow() + kReapingTime);
  if (!stat || stat->start_ticks != leader_.start_ticks || BootNow() < reaping_due_) {
    return std::nullopt;
  }
  if (!launched_ && !has_reaper_) return LeaderExit();
  return LeaderExit{ShellExitCode(stat->wait_status)};
}

void ProcessTree::OnReaperReport(const wire::ReaperReport& report) {
  leader_ended_ = leader_ended_ || report.has_exit_code();
  reaper_empty_ = reaper_empty_ || report.empty();
}

void ProcessTree::DismissReaper() {
  if (has_reaper_ && !reaper_empty_ && verdict_.result == v1::Check::GONE) {
    SendSignal(OpenProcess(subreaper_), SIGKILL);
  }
}

std::optional<std::string> ProcessTree::LaunchDirectory() const {
  return launched_ ? launched_->EnteredDirectory() : std::nullopt;
}

void ProcessTree::Introduce(const ProcessId& id, bool spare) {
  ForgetTheReaped(introduced_);
  ForgetTheReaped(spared_);
  introduced_.insert(id);
  if (spare) spared_.insert(id);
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

// Beside a fork storm the keeper gets little of the processor, so all other looks come after this.
void ProcessTree::Halt() {
  if (!cgroup_ && !SubreaperIsLost() && SubreaperHasChildren())
    StopDescendants(subreaper_, NotOwn());
}

// One look at each process serves for its memory and its name.
int64_t ProcessTree::ResidentBytes() {
  int64_t total = 0;
  const std::set<ProcessId> followed = WithDescendants(introduced_);
  std::vector<pid_t> services;
  for (const pid_t pid : cgroup_ ? Members() : Pids()) {
    const ProcessStat stat = ReadProcessStat(pid).value_or(ProcessStat());
    total += stat.resident_bytes;
    if (stat.resident_bytes >= kLargeProcess && large_.size() < kMostHelped) {
      large_.push_back({pid, stat.start_ticks});
    }
    if (std::count(kShimmedPrograms.begin(), kShimmedPrograms.end(), stat.name) > 0 &&
        !followed.contains({pid, stat.start_ticks}) && !IdentifySharedService(pid, false)) {
      unfollowed_.insert(stat.name);
    }
    if (MayBeSharedService(stat.name)) services.push_back(pid);
  }
  HandOverSharedServices(services);
  return total;
}

void ProcessTree::Signal(const v1::StopPolicy& policy, v1::Receipt& receipt) {
  std::vector<int> signals = {SignalNumber(policy.signal())};
  if (signals[0] != SIGCONT) signals.push_back(SIGCONT);  // A stopped process cannot act on it.

  // Frozen, nothing can fork between the listing and the signal. So every process gets it once, and
  // those that a signal handler starts do not.
  if (cgroup_) cgroup_->Freeze();
  std::vector<pid_t> members = Members();
  std::vector<ProcessId> escapees = Escapees(members);
  if (cgroup_ && HandOverSharedServices(PidsOf(escapees))) escapees = Escapees(members);
  std::vector<pid_t> all = members;
  for (const ProcessId& id : escapees) all.push_back(id.pid);
  const std::set<pid_t> spared = SparedAmong(all);

  int reached = 0;
  const bool only_leader = policy.signal_to() == v1::StopPolicy::LEADER && IsAlive(leader_);
  if (only_leader) {
    if (!spared.contains(leader_.pid) && SendSignal(OpenProcess(leader_), signals[0])) reached = 1;
    signals.erase(signals.begin());
  }
  const bool hidden = MayHaveHiddenProcesses();
  const std::set<ProcessId> not_own = hidden ? NotOwn() : std::set<ProcessId>();
  int others = hidden ? SignalHiddenChildren(subreaper_, signals, not_own) : 0;
  for (const ProcessId& id : escapees) {
    if (spared.contains(id.pid)) continue;
    if (hidden) others += SignalHiddenChildren(id, signals, not_own);
    const Fd pidfd = OpenProcess(id);
    bool sent = false;
    for (const int signal : signals) sent |= SendSignal(pidfd, signal);
    if (sent) ++others;
  }
  std::erase_if(members, [&](pid_t pid) { return spared.contains(pid); });
  if (cgroup_) others += cgroup_->Signal(members, signals);
  if (cgroup_) cgroup_->Thaw();
  sched_yield();  // What has been signalled goes before the keeper's own paperwork.
  signalled_ = skip_next_walk_ = true;
  receipt.set_signalled_count(receipt.signalled_count() + (only_leader ? reached : others));
}

void ProcessTree::Kill(v1::Receipt& receipt) {
  if (verdict_.result == v1::Check::GONE) return;
  const bool first = !std::exchange(killing_, true);
  if (first) Halt();
  if (first && signalled_) HandOverSharedServices(cgroup_ ? Members() : Pids());
  const std::vector<pid_t> members = Members();
  if (first && !receipt.has_kill_time()) {
    const std::vector<pid_t> pids = cgroup_ ? members : Pids();
    receipt.set_killed_count(receipt.killed_count() + static_cast<int>(pids.size()));
    Name(pids, /*with_wait_channel=*/false, *receipt.mutable_killed());
  }
  // Without a subreaper, escapees have to be found while they have their parents. With one, the
  // walk is slow beside a thousand dying processes, so the first kill leaves it to Check.
  if (!first || !cgroup_ || SubreaperIsLost()) KillEscapees(members);
  for (const ProcessId& id : std::exchange(large_, {})) {
    if (std::ranges::binary_search(members, id.pid)) KillAndHelpToFree(id);
  }
  if (first && members.size() >= kManyProcesses) skip_next_walk_ = true;
  if (cgroup_) cgroup_->Kill().IgnoreError();  // Check has the last word.
  if (has_reaper_) SendSignal(OpenProcess(subreaper_), SIGCONT);
}

bool ProcessTree::Check(bool /*earlier_gone*/, v1::Receipt& receipt) {
  if (verdict_.result != v1::Check::GONE) verdict_ = Judge();
  for (const std::string& program : std::exchange(unfollowed_, {})) {
    AddWarning(receipt, program + " was run past its shim, so what it started was not followed");
  }
  AddCheck(receipt, "processes", verdict_.result, Printable(verdict_.detail));
  receipt.mutable_checks()->rbegin()->set_permanent(verdict_.permanent);
  return verdict_.result == v1::Check::GONE;
}

bool ProcessTree::Concluded() const {
  return verdict_.result == v1::Check::GONE || verdict_.permanent;
}

ProcessTree::Verdict ProcessTree::Judge() {
  const Verdict occupied{v1::Check::ALIVE, "the part's cgroup has processes"};
  bool only_dead_members = false;
  if (cgroup_) {
    const absl::StatusOr<bool> populated = cgroup_->Populated();
    if (!populated.ok()) return {v1::Check::UNKNOWN, MessageOf(populated.status())};
    only_dead_members = *populated && OnlyAwaitsReaping();
    if (*populated && !only_dead_members) return occupied;
  }
  if (SubreaperHasChildren() || (SubreaperIsLost() && !Escapees({}).empty()) ||
      !annexes_.Remove(NotOwn())) {
    if (killing_) KillEscapees({});
    return {v1::Check::ALIVE,
            cgroup_ ? "processes are left outside the part's cgroup" : "the part has processes"};
  }
  if (search_failed_) {
    return {v1::Check::UNKNOWN,
            "processes come and go too fast to be sure that none is the part's"};
  }
  if (has_unmarked_) {
    return {v1::Check::UNKNOWN,
            "a process was outside the part's cgroup, where its orphans cannot be found", true};
  }
  if (blind_) {
    return {v1::Check::UNKNOWN,
            "the part's keeper is dead, and its cgroup cannot be seen from the agent's new cgroup "
            "namespace",
            true};
  }
  if (only_dead_members)
    return {v1::Check::GONE, "no process in the part's cgroup has a live thread"};
  if (cgroup_) {
    if (!cgroup_->Remove().ok() && cgroup_->Populated().value_or(true)) return occupied;
    return {v1::Check::GONE, absl::StrCat("the kernel reports the part's cgroup empty",
                                          successor_ ? "; its first keeper was lost" : "")};
  }
  if (!begun_) return {v1::Check::GONE, "the part has no process, and now never will"};
  if (!SubreaperIsLost()) return {v1::Check::GONE, "the part's subreaper has no child left"};
  if (birthplace_ && !birthplace_->Populated().value_or(true)) {
    return {v1::Check::GONE, "the kernel reports the cgroup of `allstop exec` empty"};
  }
  return {v1::Check::UNKNOWN,
          "every known process is gone, but the part has no cgroup and its subreaper was killed",
          !birthplace_};
}

void ProcessTree::NameSurvivors(v1::Receipt& receipt) {
  if (verdict_.result == v1::Check::GONE) return;
  std::vector<pid_t> pids = Pids();
  std::erase_if(pids, IsDead);
  receipt.set_survivor_count(receipt.survivor_count() + static_cast<int>(pids.size()));
  Name(pids, /*with_wait_channel=*/true, *receipt.mutable_survivors());
}

std::vector<pid_t> ProcessTree::Members() const {
  return cgroup_ ? cgroup_->Pids().value_or(std::vector<pid_t>()) : std::vector<pid_t>();
}

// The first process of a PID namespace keeps its cgroup populated for as long as a debugger keeps
// one of its children from being reaped. A cgroup does not list a process that is still releasing
// its memory and devices, so it takes the subreaper to show that there is none.
bool ProcessTree::OnlyAwaitsReaping() {
  if (!killing_ || SubreaperIsLost() || SubreaperHasChildren()) return false;
  const std::vector<pid_t> pids = Pids();
  return std::ranges::all_of(pids, IsDead) &&
         std::ranges::any_of(pids, [](pid_t pid) { return !ChildrenOf(pid).empty(); });
}

// All are found before any is signalled, since a death changes who is whose parent.
std::vector<ProcessId> ProcessTree::Escapees(const std::vector<pid_t>& members) {
  std::set<pid_t> seen;
  std::vector<ProcessId> escapees;
  const std::set<ProcessId> not_own = NotOwn();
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
  if (!marking) {
    VisitDescendants(subreaper_, visit);
  } else if (begun_) {
    for (const ProcessId& root : RootsWithoutSubreaper(members)) {
      if (!seen.contains(root.pid) && IsAlive(root) && add(root)) VisitDescendants(root, visit);
    }
  }
  tracked_ = {escapees.begin(), escapees.end()};
  return escapees;
}

std::set<ProcessId> ProcessTree::RootsWithoutSubreaper(const std::vector<pid_t>& members) {
  std::set<ProcessId> roots = tracked_;
  roots.insert(leader_);
  for (const pid_t pid : members) roots.insert(IdOf(pid).value_or(ProcessId()));
  for (const pid_t pid : annexes_.Pids()) roots.insert(IdOf(pid).value_or(ProcessId()));
  if (mark_ == 0) {
    mark_ = NewMark();
    return roots;
  }
  if (blind_) return roots;  // The agent has moved to a container, and the marked are outside it.
  const std::optional<std::vector<ProcessId>> marked = FindMarked(mark_);
  search_failed_ = !marked;
  if (marked) roots.insert(marked->begin(), marked->end());
  return roots;
}

bool ProcessTree::HandOverSharedServices(std::vector<pid_t> candidates) {
  std::erase(candidates, leader_.pid);
  return strangers_.TakeSharedServices(
      candidates, [this] { return Pids(); }, cgroup_);
}

std::set<ProcessId> ProcessTree::NotOwn() const {
  std::set<ProcessId> others = strangers_.roots();
  if (!left_out_) return others;
  for (const pid_t pid : left_out_->Pids().value_or(std::vector<pid_t>())) {
    others.insert(IdOf(pid).value_or(ProcessId()));
  }
  return others;
}

std::set<pid_t> ProcessTree::SparedAmong(const std::vector<pid_t>& pids) const {
  std::set<ProcessId> roots = spared_;
  for (size_t i = 0; !spared_names_.empty() && i < pids.size(); ++i) {
    const std::optional<ProcessStat> stat = ReadProcessStat(pids[i]);
    if (stat && spared_names_.contains(stat->name)) roots.insert({pids[i], stat->start_ticks});
  }
  const std::vector<pid_t> spared = PidsOf(WithDescendants(roots));
  return {spared.begin(), spared.end()};
}

void ProcessTree::KillEscapees(const std::vector<pid_t>& members) {
  if (cgroup_ && !std::exchange(swept_, true)) HandOverSharedServices(PidsOf(Escapees(members)));
  if (!SubreaperIsLost()) return KillDescendants(subreaper_, NotOwn());
  for (const ProcessId& id : Escapees(members)) SendSignal(OpenProcess(id), SIGKILL);
}

// A cgroup lists its members whatever /proc hides.
bool ProcessTree::MayHaveHiddenProcesses() const {
  return !cgroup_ && !SubreaperIsLost() && ProcHidesProcesses();
}

bool ProcessTree::SubreaperIsLost() const {
  if (has_reaper_) return !reaper_empty_ && !IsAlive(subreaper_);
  return successor_ || subreaper_.pid == 0;
}

bool ProcessTree::SubreaperHasChildren() const {
  if (SubreaperIsLost() || reaper_empty_) return false;
  if (leader_.pid != 0 && !leader_ended_) return true;  // Its exit status is yet to come.
  siginfo_t ignored{};
  if (!has_reaper_ && waitid(P_ALL, 0, &ignored, WEXITED | WNOHANG | WNOWAIT | __WALL) != 0 &&
      errno == ECHILD) {
    return false;
  }
  // A reaper that has just been killed has no children either.
  return !HasOnlyDeadChildren(subreaper_.pid, NotOwn()) || !IsAlive(subreaper_);
}

}  // namespace allstop::agent
