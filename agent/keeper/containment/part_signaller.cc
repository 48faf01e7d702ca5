#include "agent/keeper/containment/part_signaller.h"

#include <poll.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "common/base/printable.h"
#include "common/model/signals.h"
#include "common/os/descendants.h"
#include "common/os/proc.h"
#include "common/os/system.h"

namespace allstop::agent {
namespace {

constexpr absl::Duration kSendersTime = absl::Milliseconds(100);
constexpr int kDyingMilliseconds = 20;
constexpr size_t kMostWatched = 16;
constexpr size_t kMostAwaited = 48;

std::vector<SeenProcess> See(const PartSignaller::Trees& trees) {
  std::vector<SeenProcess> all;
  for (TreeStopper* tree : trees) {
    for (SeenProcess& process : tree->See()) all.push_back(std::move(process));
  }
  return all;
}

void Name(const SeenProcess& process, v1::Moment& moment) {
  if (moment.processes_size() >= kMostProcessesInMoment) return;
  v1::Process& named = *moment.add_processes();
  named.set_pid(process.pid);
  named.set_name(Printable(process.stat.name));
}

}  // namespace

ProcessReport PartSignaller::Advance(const Trees& trees, const v1::StopPolicy& policy,
                                     const ProcessTask& task) {
  const BootTime now = BootNow();
  ProcessReport report;
  NoteExits(report);
  const auto has_exited = [](const ProcessId& id) { return !IsAlive(id); };
  if (!finished_ && (now >= next_look_ || (waves_ && std::ranges::any_of(Awaited(), has_exited)))) {
    std::vector<SeenProcess> seen = See(trees);
    const int signal = SignalNumber(policy.signal());
    if (!start_at_) {
      start_at_ = now + std::min(kSendersTime, (task.kill_at - now) / 10);
      for (TreeStopper* tree : trees) tree->FindEscapeesPastShims(report);
    }
    const bool overtaken = !waves_ && HasBeenOvertaken(trees, seen, signal, report);
    if (!waves_ && !overtaken && trees[0]->tree().witness() && AnyHandles(seen, signal) &&
        now < *start_at_) {
      next_look_ = *start_at_;
    } else {
      trees[0]->tree().DismissWitness();
      SendNext(trees, std::move(seen), policy, task, report);
      // A twentieth of a core at most.
      next_look_ = now + std::max(SignalWaves::kInterval, (BootNow() - now) * 20);
    }
  }
  report.follows_signal = !finished_ || !watched_.empty();
  if (!finished_) report.follow_at = next_look_;
  return report;
}

bool PartSignaller::HasBeenOvertaken(const Trees& trees, const std::vector<SeenProcess>& seen,
                                     int signal, ProcessReport& report) {
  const std::optional<ProcessId>& witness = trees[0]->tree().witness();
  if (!witness || (PendingSignals(ReadProc(witness->pid, "status")) & MaskOf(signal)) == 0) {
    return false;
  }
  for (const pid_t pid : trees[0]->tree().Pids()) overtaken_.insert(pid);
  NoteSignalled(seen, overtaken_, static_cast<int>(overtaken_.size()),
                v1::Moment::SIGNALLED_BY_OTHERS, report);
  return true;
}

void PartSignaller::SendNext(const Trees& trees, std::vector<SeenProcess> seen,
                             const v1::StopPolicy& policy, const ProcessTask& task,
                             ProcessReport& report) {
  const int signal = SignalNumber(policy.signal());
  const auto is_spared = [](const SeenProcess& process) { return process.spared; };
  if (!waves_ && policy.signal_to() == v1::StopPolicy::AUTO &&
      (AnyHandles(seen, signal) || std::ranges::any_of(seen, is_spared) || !reached_.empty())) {
    waves_.emplace(signal, /*of_ranks=*/false);
    for (const SeenProcess& process : seen) {
      if (overtaken_.contains(process.pid) || reached_.contains(process.id())) {
        waves_->NoteSignalled(process);
      }
    }
  }
  std::set<pid_t> except = overtaken_;
  std::set<pid_t> reached;
  Wave wave{.last = true};
  if (waves_) {
    details_.AddTo(seen);
    for (const SeenProcess& process : seen) {
      if (waves_->HasReached(process.id())) except.insert(process.pid);
    }
    waves_->NoteSavesElsewhere(task.saves_elsewhere);
    wave = waves_->Next(BootNow(), task.kill_at, seen);
  }
  reached_.clear();
  waiting_command_.reset();
  for (size_t i = 0; !wave.last && i < seen.size(); ++i) {
    const ProcessId id = seen[i].id();
    if (waves_->HasReached(id)) {
      reached_.insert(id);
    } else if (id == trees[0]->tree().leader() && !seen[i].spared &&
               !HandlesSignal(seen[i].stat, signal) &&
               (seen[i].stat.ignored & MaskOf(signal)) == 0) {
      waiting_command_ = id;
    }
  }
  int count = 0;
  // The trees know how to reach what is hidden, or forks meanwhile.
  if (wave.last) {
    wave.signal.clear();
    finished_ = true;
    for (TreeStopper* tree : trees) count += tree->Signal(policy, except, reached);
  }
  for (const ProcessId& id : SendWave(wave, signal)) count += reached.insert(id.pid).second ? 1 : 0;
  NoteSignalled(seen, reached, count, v1::Moment::SIGNALLED, report);
}

void PartSignaller::NoteSignalled(const std::vector<SeenProcess>& seen, const std::set<pid_t>& pids,
                                  int count, v1::Moment::Kind kind, ProcessReport& report) {
  if (count == 0) return;
  report.count += count;
  v1::Moment& moment = *report.moments.Add();
  moment.set_kind(kind);
  moment.set_count(count);
  for (const SeenProcess& process : seen) {
    if (!pids.contains(process.pid)) continue;
    Name(process, moment);
    if (watched_.size() < kMostWatched) watched_.push_back({process.pid, process.stat});
  }
}

void PartSignaller::NoteExits(ProcessReport& report) {
  v1::Moment moment;
  moment.set_kind(v1::Moment::EXITED);
  std::erase_if(watched_, [&](const SeenProcess& process) {
    if (IsAlive(process.id())) return false;
    moment.set_count(moment.count() + 1);
    Name(process, moment);
    return true;
  });
  if (moment.count() > 0) *report.moments.Add() = std::move(moment);
}

void PartSignaller::BeforeKill(const v1::StopPolicy& policy) {
  if (!waiting_command_) return;
  const Fd pidfd = OpenProcess(*std::exchange(waiting_command_, std::nullopt));
  if (!SendSignal(pidfd, SignalNumber(policy.signal())) || !SendSignal(pidfd, SIGCONT)) return;
  pollfd exit = {.fd = pidfd.get(), .events = POLLIN};
  poll(&exit, 1, kDyingMilliseconds);
}

void PartSignaller::NoteForSuccessor(wire::KeeperStatus& status) const {
  status.set_signal_is_unfinished(start_at_ && !finished_);
  Store(reached_, *status.mutable_signalled());
}

void PartSignaller::TakeOver(const wire::KeeperStatus& last) {
  if (!last.signal_is_unfinished()) return;
  start_at_ = BootNow();
  for (const auto& one : last.signalled()) reached_.insert({one.first, one.second});
}

int PartSignaller::Notify(const Trees& trees, const std::string& signal) {
  const int number = SignalNumber(signal);
  std::vector<SeenProcess> seen = See(trees);
  if (!AnyHandles(seen, number)) return 0;
  ProcessDetails().AddTo(seen);
  const auto gets_it = [&](const ProcessId& id) { return SendSignal(OpenProcess(id), number); };
  return static_cast<int>(std::ranges::count_if(ReceiversOfNotice(seen, number), gets_it));
}

std::set<ProcessId> PartSignaller::Awaited() const {
  std::set<ProcessId> ids;
  for (const SeenProcess& process : watched_) ids.insert(process.id());
  for (size_t i = 0; waves_ && !finished_ && i < waves_->awaited().size(); ++i) {
    if (ids.size() < kMostAwaited) ids.insert(waves_->awaited()[i]);
  }
  return ids;
}

bool PartSignaller::AnswersSignal(pid_t pid) const {
  if (finished_ || !waves_) return finished_;
  return AnyInLineage(pid, [this](const ProcessId& id) { return waves_->HasReached(id); });
}

}  // namespace allstop::agent
