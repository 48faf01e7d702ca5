#include "common/signalling/waves.h"

#include <algorithm>
#include <csignal>

#include "absl/strings/match.h"

namespace allstop {
namespace {

constexpr absl::Duration kLongestListening = absl::Seconds(1);
// For a rank's wrappers to end by themselves, and for a reader to empty its pipe.
constexpr absl::Duration kSettlingTime = absl::Seconds(1);
// In clock ticks. A program that only polls its children stays below this.
constexpr double kIdleTicksPerSecond = 2;

bool EndsInnerJobs(int signal) {
  return signal == SIGTERM || signal == SIGINT || signal == SIGHUP || signal == SIGQUIT;
}

// mpirun kills the ranks of all nodes if one of these dies.
bool IsMpiDaemon(const SeenProcess* process) {
  const std::string& name = process->stat.name;
  return name == "hydra_pmi_proxy" || name == "orted" || name == "prted";
}

}  // namespace

void SignalWaves::NoteSignalled(const SeenProcess& process) {
  reached_.insert(process.id());
  history_.passed.insert(process.id());
  if (HandlesSignal(process.stat, signal_)) history_.savers.insert(process.id());
}

Wave SignalWaves::Next(BootTime now, BootTime kill_at, const std::vector<SeenProcess>& processes) {
  const Family family(processes, signal_);
  const bool first = begun_at_ == kNever;
  now_ = now;
  begun_at_ = std::min(begun_at_, now);
  grace_ = kill_at - begun_at_;
  history_.cleanups_can_wait = now < kill_at - grace_ / 10;
  for (size_t i = 0; first && i < processes.size(); ++i) original_.insert(processes[i].id());

  Wave wave;
  Meet(family);
  Listen(family, wave);
  Receivers found = FindReceivers(family, history_, EndsInnerJobs(signal_));
  const std::set<ProcessId> ending_before = history_.ending_launchers;
  TendLaunchers(family, found, wave);
  if (history_.ending_launchers != ending_before) {
    found = FindReceivers(family, history_, EndsInnerJobs(signal_));
  }
  Hold(family, found, wave);
  for (const SeenProcess* receiver : found.due) Begin(family, *receiver, wave);
  ReleaseReaders(family, wave);
  last_busy_ = found.busy ? kNever : std::min(last_busy_, now);

  wave.last = !found.busy && listeners_.empty() && (first || MayEnd(family));
  for (const SeenProcess* process : family.all()) {
    if (process->spared) continue;
    const ProcessId id = process->id();
    if (wave.last) Signal(*process, wave);
    // One that someone else had stopped could not do its share of a save.
    const bool was_stopped = first && process->stat.state == 'T' && !listeners_.contains(id);
    if (wave.last ? held_.contains(id) : was_stopped && !held_.contains(id)) {
      wave.resume.push_back(id);
    }
  }

  awaited_.assign(history_.savers.begin(), history_.savers.end());
  for (const SeenProcess* client : found.clients) awaited_.push_back(client->id());
  awaited_.insert(awaited_.end(), history_.ending_launchers.begin(),
                  history_.ending_launchers.end());
  for (const ProcessId& id : history_.savers) {
    const SeenProcess* saver = family.Find(id);
    if (saver == nullptr || ancestors_of_savers_.contains(id)) continue;
    std::vector<ProcessId>& ancestors = ancestors_of_savers_[id];
    for (const SeenProcess* above : family.AncestorsOf(*saver)) ancestors.push_back(above->id());
  }
  return wave;
}

// What a handler starts is left alone, and any orphan may be a handler's. Other newcomers get the
// signal with the rest, or else a loop that restarts its trainer would never end.
void SignalWaves::Meet(const Family& family) {
  for (const SeenProcess* process : family.all()) {
    const ProcessId id = process->id();
    if (original_.contains(id) || !met_.insert(id).second) continue;
    history_.passed.insert(id);
    const SeenProcess* parent = family.ParentOf(*process);
    if (parent == nullptr || reached_.contains(parent->id())) reached_.insert(id);
  }
  std::erase_if(history_.savers, [&](const ProcessId& id) {
    if (family.Find(id) != nullptr) return false;
    bereaved_.insert(ancestors_of_savers_[id].begin(), ancestors_of_savers_[id].end());
    return true;
  });
}

void SignalWaves::Listen(const Family& family, Wave& wave) {
  for (auto next = listeners_.begin(); next != listeners_.end();) {
    auto& [id, listener] = *next;
    const SeenProcess* child = family.Find(id);
    const SeenProcess* teller = family.Find(listener.teller);
    const bool told = child != nullptr && (child->pending & MaskOf(signal_)) != 0;
    const bool may_have_been_told = listener.peer && !listener.stopped;
    bool settled = child == nullptr || told || (teller == nullptr && !may_have_been_told);
    if (listener.stopped && (settled || now_ >= listener.until)) {
      listener.stopped = false;
      wave.resume.push_back(id);
      if (teller != nullptr) listener.tellers_ticks = teller->stat.cpu_ticks;
      if (!settled && listener.peer) history_.passed.insert(id);
    }
    if (told) NoteSignalled(*child);
    if (!settled && !listener.stopped && now_ >= begun_at_ + grace_ / 2) {
      const double seconds = absl::ToDoubleSeconds(now_ - listener.until);
      const uint64_t used = teller == nullptr ? 0 : teller->stat.cpu_ticks - listener.tellers_ticks;
      const bool idle = static_cast<double>(used) <= 1 + seconds * kIdleTicksPerSecond;
      if (idle && family.Handles(*child) && family.RoleOf(*child) == SignalRole::kProgram) {
        Signal(*child, wave);
        history_.savers.insert(id);
      } else if (idle) {
        SignalCommand(family, *child, wave);
      }
      settled = idle || !listener.peer;
    }
    next = settled ? listeners_.erase(next) : std::next(next);
  }
}

void SignalWaves::TendLaunchers(const Family& family, const Receivers& found, Wave& wave) {
  for (auto& [id, last_busy] : launchers_) last_busy = std::min(last_busy, now_);
  for (const SeenProcess* process : found.above) {
    if (family.RoleOf(*process) == SignalRole::kLauncher) launchers_[process->id()] = kNever;
  }
  for (const SeenProcess* process : family.all()) {
    // It runs on every host of the hostfile, even on one that has no ranks.
    if (IsMpiDaemon(process) && std::ranges::all_of(family.DescendantsOf(*process), IsMpiDaemon)) {
      launchers_.try_emplace(process->id(), now_);
    }
  }
  history_.ending_launchers.clear();
  for (const auto& [id, last_busy] : launchers_) {
    const SeenProcess* launcher = family.Find(id);
    if (launcher == nullptr) continue;
    const bool is_above = std::ranges::count(found.above, launcher) > 0;
    // Left to itself, it would only end its other ranks, or restart them all.
    if (!is_above && launcher->has_failed_child) continue;
    // Its clients end only when it tells their other ends to.
    if (!HasSaverBelow(family, *launcher)) Release(family, id, wave);
    if (is_above) continue;
    const auto is_new = [&](const SeenProcess* child) { return met_.contains(child->id()); };
    // One that restarts its ranks will not end by itself.
    if (std::ranges::any_of(family.ChildrenOf(*launcher), is_new)) continue;
    history_.ending_launchers.insert(id);
    if (now_ < last_busy + kSettlingTime) continue;
    for (const SeenProcess* below : family.DescendantsOf(*launcher)) {
      if (!below->spared && !IsMpiDaemon(below)) Signal(*below, wave);
    }
  }
}

void SignalWaves::Hold(const Family& family, const Receivers& found, Wave& wave) {
  const auto is_launcher = [&](const SeenProcess* process) {
    return family.RoleOf(*process) == SignalRole::kLauncher;
  };
  for (const SeenProcess* process : found.above) {
    const ProcessId id = process->id();
    if (held_.contains(id) || released_.contains(id) || reached_.contains(id)) continue;
    const SignalRole role = family.RoleOf(*process);
    bool holds = (role == SignalRole::kLauncher || role == SignalRole::kProgram) &&
                 bereaved_.contains(id) && HasSaverBelow(family, *process);
    // It would start its next recipe the moment that one has ended.
    holds |= process->stat.name == "make" && found.clients.empty();
    if (!holds && (role == SignalRole::kShell || role == SignalRole::kProgram)) {
      // Another thread of a program may be serving its child.
      const bool only_waits = role == SignalRole::kShell ||
                              (WaitsForChild(*process) && process->stat.thread_count == 1);
      // A rank has to end with its trainer's status, since any other counts as a failure.
      const bool of_rank =
          of_ranks_ || std::ranges::any_of(family.AncestorsOf(*process), is_launcher);
      holds = only_waits && (!of_rank || family.Handles(*process));
    }
    if (!holds) continue;
    held_[id] = role == SignalRole::kLauncher || !WaitsForChild(*process);
    history_.waiters.insert(id);
    wave.stop.push_back(id);
  }
}

// A save must not hang on output that a stopped process would have read, or on its answer.
void SignalWaves::ReleaseReaders(const Family& family, Wave& wave) {
  const auto is_blocked = [&](const SeenProcess* process) {
    const std::string& channel = process->wait_channel;
    return absl::StrContains(channel, "pipe_write") || channel == "sock_alloc_send_pskb" ||
           (channel == "wait_woken" && history_.savers.contains(process->id()));
  };
  for (const auto& [id, may_read] : std::map(held_)) {
    const SeenProcess* process = family.Find(id);
    if (may_read && process != nullptr && process->stat.state == 'T' &&
        std::ranges::any_of(family.DescendantsOf(*process), is_blocked)) {
      Release(family, id, wave);
    }
  }
}

// A wrapper such as sudo stops itself when its command stops.
void SignalWaves::Release(const Family& family, const ProcessId& id, Wave& wave) {
  if (held_.erase(id) == 0) return;
  released_.insert(id);
  wave.resume.push_back(id);
  for (const SeenProcess* above : family.AncestorsOf(*family.Find(id))) {
    if (!held_.contains(above->id())) wave.resume.push_back(above->id());
  }
}

void SignalWaves::Begin(const Family& family, const SeenProcess& receiver, Wave& wave) {
  Signal(receiver, wave);
  history_.savers.insert(receiver.id());
  Release(family, receiver.id(), wave);
  // It may wait for a shell that is stopped, which has to end rather than go on.
  for (const SeenProcess* below : family.DescendantsOf(receiver)) {
    if (held_.erase(below->id()) > 0) Signal(*below, wave);
  }
  const SignalRole role = family.RoleOf(receiver);
  if (role == SignalRole::kShell) {
    for (const SeenProcess* child : family.ChildrenOf(receiver)) {
      // What a shell starts to read its own output looks as if it were in the foreground.
      const bool serves =
          child->serves_files || std::ranges::count(receiver.outputs, child->input) > 0;
      if (family.IsInForeground(*child) && !serves) SignalCommand(family, *child, wave);
    }
  } else if (role == SignalRole::kProgram) {
    const Family::Processes handlers = HandlersBelow(family, receiver);
    for (const SeenProcess* child : handlers) {
      if (history_.passed.contains(child->id()) || listeners_.contains(child->id())) continue;
      listeners_[child->id()] = {
          .teller = receiver.id(),
          .until = now_ + std::min(kLongestListening, grace_ / 10),
          .peer = !child->stat.forked_without_exec && RunsSameProgram(*child, receiver)};
      wave.stop.push_back(child->id());
    }
    // It may do nothing but wait for its command, however long that takes.
    for (const SeenProcess* child : family.ChildrenOf(receiver)) {
      if (!handlers.empty() || !WaitsForChild(receiver)) break;
      if (family.RoleOf(*child) == SignalRole::kHelper) continue;
      listeners_[child->id()] = {.teller = receiver.id(),
                                 .tellers_ticks = receiver.stat.cpu_ticks,
                                 .until = now_,
                                 .stopped = false};
    }
  }
}

void SignalWaves::SignalCommand(const Family& family, const SeenProcess& command, Wave& wave) {
  Family::Processes processes = family.DescendantsOf(command);
  processes.push_back(&command);
  for (const SeenProcess* process : processes) {
    if (!process->spared && !process->serves_files) Signal(*process, wave);
  }
}

bool SignalWaves::HasSaverBelow(const Family& family, const SeenProcess& process) const {
  return std::ranges::any_of(family.DescendantsOf(process), [&](const SeenProcess* below) {
    return history_.savers.contains(below->id());
  });
}

void SignalWaves::Signal(const SeenProcess& process, Wave& wave) {
  if (!reached_.insert(process.id()).second) return;
  history_.passed.insert(process.id());
  wave.signal.push_back(process.id());
}

bool SignalWaves::MayEnd(const Family& family) {
  const bool settling = now_ < last_busy_ + kSettlingTime;
  return std::ranges::none_of(family.all(), [&](const SeenProcess* process) {
    const ProcessId id = process->id();
    if (met_.contains(id) && reached_.contains(id)) return true;
    if (!settling || reached_.contains(id) || process->spared) return false;
    const bool reads = !process->input.empty() && process->stat.state != 'S';
    const bool ends_rank = of_ranks_ && family.RoleOf(*process) == SignalRole::kShell;
    return (reads || ends_rank) && process->stat.state != 'T';
  });
}

std::vector<ProcessId> ReceiversOfNotice(const std::vector<SeenProcess>& processes, int signal) {
  const Family family(processes, signal);
  SignalHistory history;
  for (const SeenProcess& process : processes) {
    if (family.HasExitTrap(process)) history.passed.insert(process.id());
  }
  std::vector<ProcessId> ids;
  for (const SeenProcess* receiver :
       FindReceivers(family, history, /*ends_inner_jobs=*/false).due) {
    ids.push_back(receiver->id());
  }
  return ids;
}

}  // namespace allstop
