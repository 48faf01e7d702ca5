#include "agent/keeper/containment/tree_stopper.h"

#include <sched.h>
#include <sys/syscall.h>

#include <algorithm>
#include <csignal>
#include <iterator>
#include <optional>
#include <utility>

#include "absl/time/clock.h"
#include "agent/keeper/containment/launcher_watch.h"
#include "agent/keeper/containment/shared_services.h"
#include "common/base/printable.h"
#include "common/model/resources.h"
#include "common/model/signals.h"
#include "common/os/background.h"
#include "common/os/command_lines.h"
#include "common/os/descendants.h"
#include "common/os/proc.h"
#include "common/part/job_socket.h"
#include "common/signalling/local_processes.h"

namespace allstop::agent {
namespace {

constexpr int64_t kLargeProcess = 256 << 20;
constexpr size_t kMostHelped = 8;
constexpr size_t kManyProcesses = 64;

void List(const std::vector<pid_t>& pids, bool with_wait_channel, ProcessReport& report) {
  report.count = static_cast<int>(pids.size());
  for (size_t i = 0; i < pids.size() && report.named.size() < kMostNamedProcesses; ++i) {
    const std::optional<ProcessStat> stat = ReadProcessStat(pids[i]);
    if (!stat && !IsHidden(pids[i])) continue;
    v1::Process& process = *report.named.Add();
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
  // The thread gets a head start on the kill of the whole cgroup, which works without it too.
  if (started) absl::SleepFor(absl::Microseconds(500));
}

bool IsLauncher(const std::string& name) {
  const ResourceKind* kind = KindWithShim(name);
  return kind != nullptr && kind->wrapper != name;
}

std::string ProgramWithId(const ProcessId& id) {
  return ProgramOf(id.pid, ReadProcessStat(id.pid).value_or(ProcessStat()));
}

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

}  // namespace

ProcessReport TreeStopper::Do(ProcessTask::Action action, const v1::StopPolicy& policy) {
  using Action = ProcessTask::Action;
  ProcessReport report;
  switch (action) {
    case Action::kHalt:
      Halt();
      break;
    case Action::kPrepare:
      Prepare(report);
      break;
    case Action::kSignal: {
      std::set<pid_t> reached;
      report.count = Signal(policy, {}, reached);
      break;
    }
    case Action::kFollowSignal:
      break;
    case Action::kFindPastShims:
      FindPastShims(tree_.KnownPids(), report);
      break;
    case Action::kKill:
    case Action::kListAndKill:
      Kill(action == Action::kListAndKill, report);
      break;
    case Action::kLook:
      Look(report);
      break;
    case Action::kListSurvivors:
      ListSurvivors(report);
      break;
    case Action::kSignalIdleServices:
    case Action::kKillIdleServices:
      report.services_left = !exempt_.EndIdleServices(action == Action::kKillIdleServices);
      break;
  }
  return report;
}

void TreeStopper::OnCameThroughShim(const ProcessId& id, bool spare) {
  ForgetTheReaped(through_shims_);
  ForgetTheReaped(spared_);
  through_shims_.insert(id);
  if (spare) spared_.insert(id);
}

void TreeStopper::KnowShimsOf(const TreeStopper& other) {
  through_shims_ = other.through_shims_;
  spared_ = other.spared_;
  spared_names_ = other.spared_names_;
}

void TreeStopper::NoteForSuccessor(wire::KeeperStatus& status) const {
  Store(spared_, *status.mutable_spared());
  Store(exempt_.SshMasters(), *status.mutable_ssh_masters());
  Store(through_shims_, *status.mutable_through_shims());
}

void TreeStopper::TakeOver(const wire::KeeperStatus& last) {
  for (const auto& spared : last.spared()) spared_.insert({spared.first, spared.second});
  for (const auto& one : last.ssh_masters()) exempt_.TakeOverSshMaster({one.first, one.second});
  through_shims_ = spared_;
  for (const auto& one : last.through_shims()) through_shims_.insert({one.first, one.second});
}

// Beside a fork storm the keeper gets little of the processor. Without a cgroup to kill at one
// stroke, it therefore stops the processes before it does anything else with them.
void TreeStopper::Halt() {
  if (!tree_.cgroup() && !tree_.SubreaperIsLost() && tree_.SubreaperHasChildren()) {
    StopDescendants(tree_.subreaper(), tree_.NotOwn());
  }
}

// A tree can be large, so one read of each process serves all purposes.
void TreeStopper::Prepare(ProcessReport& report) {
  tree_.LookForWitness();
  if (!tree_.cgroup()) tree_.SearchAdrift();
  std::vector<pid_t> services;
  // The walk of a large tree that still runs would hold the signal up. What has left its cgroup
  // since the last census is found by the signal's walk, or the kill's.
  std::vector<pid_t> pids = tree_.KnownPids();
  if (tree_.cgroup() && pids.size() < kManyProcesses) pids = tree_.Pids();
  ExtendThroughShims();
  for (const pid_t pid : pids) {
    const ProcessStat stat = ReadProcessStat(pid).value_or(ProcessStat());
    report.resident_bytes += stat.resident_bytes;
    if (stat.resident_bytes >= kLargeProcess && large_.size() < kMostHelped) {
      large_.push_back({pid, stat.start_ticks});
    }
    NoteIfPastShim(pid, stat, report);
    if (MayBeSharedService(stat.name)) services.push_back(pid);
  }
  HandOverSharedServices(services);
}

// What a launcher runs has come through its shim too, unless that may be the user's own code. This
// has to follow the listing of the suspects, or else it would miss a child that is born in between.
void TreeStopper::ExtendThroughShims() {
  std::set<ProcessId> launchers;
  std::set<ProcessId> covered;
  for (const ProcessId& id : through_shims_) {
    const std::string program = ProgramWithId(id);
    const ResourceKind* kind = KindWithShim(program);
    if (kind != nullptr && kind->runner.program == program) {
      std::ranges::copy_if(WithDescendants({id}), std::inserter(covered, covered.end()),
                           [&](const ProcessId& one) {
                             return one == id || ProgramWithId(one) == kind->runner.covers;
                           });
    } else if (kind == nullptr || kind->wrapper != program || spared_.contains(id)) {
      launchers.insert(id);
    }
  }
  through_shims_ = WithDescendants(launchers);
  through_shims_.merge(covered);
}

void TreeStopper::NoteIfPastShim(pid_t pid, const ProcessStat& stat, ProcessReport& report) const {
  const std::string program = ProgramOf(pid, stat);
  if (!IsLauncher(program) || through_shims_.contains({pid, stat.start_ticks}) ||
      (program == "ssh" && IsPersistentMaster(pid))) {
    return;
  }
  // A shim has the launcher's name from its first moment, before it has called the keeper.
  if (ReadProcLink(pid, "exe").ends_with("/allstop-helper")) return;
  wire::Launch launch;
  for (std::string& word : CommandLineOf(pid)) launch.add_argv(std::move(word));
  if (!launch.argv().empty() && program.starts_with("docker")) {
    launch.set_docker_host(VariableOf(pid, "DOCKER_HOST"));
    if (ReadProc(pid, "cmdline").empty()) return;
  }
  // The command line is empty only before the program has begun, and after it has ended.
  if (launch.argv_size() == 1 && launch.argv(0).empty()) return;
  launch.set_id(LaunchIdOf({pid, stat.start_ticks}));
  *report.past_shims[program].Add() = std::move(launch);
}

void TreeStopper::FindPastShims(const std::vector<pid_t>& pids, ProcessReport& report) {
  ExtendThroughShims();
  for (const pid_t pid : pids) {
    NoteIfPastShim(pid, ReadProcessStat(pid).value_or(ProcessStat()), report);
  }
}

// Without a cgroup, or with few processes, Prepare has seen these too.
void TreeStopper::FindEscapeesPastShims(ProcessReport& report) {
  if (!tree_.cgroup() || tree_.known_escapees().empty()) return;
  ExtendThroughShims();
  for (const ProcessId& id : tree_.known_escapees()) {
    NoteIfPastShim(id.pid, ReadProcessStat(id.pid).value_or(ProcessStat()), report);
  }
}

void TreeStopper::HandOverNewServices() {
  HandOverSharedServices(tree_.cgroup() ? tree_.Members() : tree_.Pids());
}

std::vector<SeenProcess> TreeStopper::See() {
  signalled_ = true;
  tree_.LookForWitness();
  const std::vector<pid_t> pids = tree_.Pids();
  const std::set<pid_t> spared = SparedAmong(pids);
  std::vector<SeenProcess> processes = SeeProcesses(pids);
  for (SeenProcess& process : processes) process.spared = spared.contains(process.pid);
  return processes;
}

int TreeStopper::Signal(const v1::StopPolicy& policy, const std::set<pid_t>& except,
                        std::set<pid_t>& reached) {
  const std::optional<Cgroup>& cgroup = tree_.cgroup();
  std::vector<int> signals = {SignalNumber(policy.signal())};
  if (signals[0] != SIGCONT) signals.push_back(SIGCONT);  // A stopped process cannot act on it.

  // Frozen, nothing can fork between the listing and the signal. So every process gets it once, and
  // those that a signal handler starts do not.
  if (cgroup) cgroup->Freeze();
  std::vector<pid_t> members = tree_.Members();
  std::vector<ProcessId> escapees = tree_.Escapees(members);
  if (cgroup && HandOverSharedServices(PidsOf(escapees))) escapees = tree_.Escapees(members);
  std::vector<pid_t> all = members;
  for (const ProcessId& id : escapees) all.push_back(id.pid);
  std::set<pid_t> spared = SparedAmong(all);
  spared.insert(except.begin(), except.end());

  int leaders = 0;
  const ProcessId& leader = tree_.leader();
  const bool only_leader = policy.signal_to() == v1::StopPolicy::LEADER && IsAlive(leader);
  if (only_leader) {
    if (!spared.contains(leader.pid) && SendSignal(OpenProcess(leader), signals[0])) {
      leaders = 1;
      reached.insert(leader.pid);
    }
    signals.erase(signals.begin());
  } else {
    std::ranges::copy_if(all, std::inserter(reached, reached.end()),
                         [&](pid_t pid) { return !spared.contains(pid); });
  }
  const bool hidden = tree_.MayHaveHiddenProcesses();
  const std::set<ProcessId> not_own = hidden ? tree_.NotOwn() : std::set<ProcessId>();
  int others = hidden ? SignalHiddenChildren(tree_.subreaper(), signals, not_own) : 0;
  for (const ProcessId& id : escapees) {
    if (spared.contains(id.pid)) continue;
    if (hidden) others += SignalHiddenChildren(id, signals, not_own);
    const Fd pidfd = OpenProcess(id);
    bool sent = false;
    for (const int signal : signals) sent |= SendSignal(pidfd, signal);
    if (sent) ++others;
  }
  std::erase_if(members, [&](pid_t pid) { return spared.contains(pid); });
  if (cgroup) others += cgroup->Signal(members, signals);
  if (cgroup) cgroup->Thaw();
  sched_yield();  // Those that were signalled are more urgent than the keeper's own records.
  signalled_ = true;
  tree_.SkipNextWalk();
  return only_leader ? leaders : others;
}

void TreeStopper::Kill(bool list_victims, ProcessReport& report) {
  const std::optional<Cgroup>& cgroup = tree_.cgroup();
  const bool first = !std::exchange(killed_, true);
  if (first) Halt();
  tree_.DismissWitness();
  if (first && signalled_) {
    FindPastShims(tree_.KnownPids(), report);
    HandOverNewServices();
  }
  const std::vector<pid_t> members = tree_.Members();
  if (list_victims) List(cgroup ? members : tree_.Pids(), /*with_wait_channel=*/false, report);
  // Without a subreaper, escapees have to be found while they have their parents. With one, the
  // walk is slow beside a thousand dying processes, so the first kill leaves it to the next look.
  if (!first || !cgroup || tree_.SubreaperIsLost()) KillEscapees(members, report);
  for (const ProcessId& id : std::exchange(large_, {})) {
    if (std::ranges::binary_search(members, id.pid)) KillAndHelpToFree(id);
  }
  if (first && members.size() >= kManyProcesses) tree_.SkipNextWalk();
  if (cgroup) cgroup->Kill().IgnoreError();  // The next look shows whether it has worked.
  if (tree_.has_reaper()) SendSignal(OpenProcess(tree_.subreaper()), SIGCONT);
}

void TreeStopper::KillEscapees(const std::vector<pid_t>& members, ProcessReport& report) {
  if (tree_.cgroup() && !std::exchange(killed_escapees_, true)) {
    HandOverSharedServices(PidsOf(tree_.Escapees(members)));
    FindEscapeesPastShims(report);
  }
  if (!tree_.SubreaperIsLost()) {
    for (const ProcessId& id : tree_.adrift()) KillWithDescendants(OpenProcess(id), id.pid);
    return KillDescendants(tree_.subreaper(), tree_.NotOwn());
  }
  for (const ProcessId& id : tree_.Escapees(members)) SendSignal(OpenProcess(id), SIGKILL);
}

// Once the kill has begun, what a look finds outside the cgroup need not wait for the next one.
void TreeStopper::Look(ProcessReport& report) {
  report.evidence = tree_.Look(killed_);
  if (killed_ && Judge(report.evidence).has_escapees) KillEscapees({}, report);
}

void TreeStopper::ListSurvivors(ProcessReport& report) {
  std::vector<pid_t> pids = tree_.Pids();
  std::erase_if(pids, IsDead);
  List(pids, /*with_wait_channel=*/true, report);
}

bool TreeStopper::HandOverSharedServices(std::vector<pid_t> candidates) {
  std::erase(candidates, tree_.leader().pid);
  return exempt_.TakeSharedServices(
      candidates, [this] { return tree_.Pids(); }, tree_.cgroup());
}

std::set<pid_t> TreeStopper::SparedAmong(const std::vector<pid_t>& pids) const {
  std::set<ProcessId> roots = spared_;
  for (size_t i = 0; !spared_names_.empty() && i < pids.size(); ++i) {
    const std::optional<ProcessStat> stat = ReadProcessStat(pids[i]);
    if (stat && spared_names_.contains(stat->name)) roots.insert({pids[i], stat->start_ticks});
  }
  const std::vector<pid_t> spared = PidsOf(WithDescendants(roots));
  return {spared.begin(), spared.end()};
}

}  // namespace allstop::agent
