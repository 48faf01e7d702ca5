#include "common/signalling/local_processes.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <memory>
#include <mutex>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "common/base/find.h"
#include "common/os/background.h"
#include "common/os/proc.h"
#include "common/os/system.h"

namespace allstop {
namespace {

constexpr absl::Duration kReadingPatience = absl::Milliseconds(300);
constexpr absl::Duration kStoppingPatience = absl::Milliseconds(50);
// A FUSE server opens its device early, and a trainer may have thousands of files.
constexpr size_t kMostDescriptors = 64;
constexpr size_t kLongestCommand = 4096;

void AddDescriptors(SeenProcess& process) {
  std::vector<int> descriptors = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO};
  if (process.stat.caught != 0 || process.stat.blocked != 0) {
    descriptors = ListProc(process.pid, "fd").value_or(descriptors);
    descriptors.resize(std::min(descriptors.size(), kMostDescriptors));
  }
  for (const int one : descriptors) {
    NoteDescriptor(one, ReadProcLink(process.pid, absl::StrCat("fd/", one)), process);
  }
}

// Reading a command line waits for a lock that a thread in uninterruptible sleep may hold. So this
// returns those that it has got by then, in order.
std::vector<std::string> ReadCommandLines(const std::vector<pid_t>& pids) {
  struct Lines {
    std::mutex mutex;
    std::vector<std::string> read;
  };
  const auto lines = std::make_shared<Lines>();
  RunWithin(kReadingPatience, [pids, lines] {
    for (const pid_t pid : pids) {
      std::string line = ReadProc(pid, "cmdline").substr(0, kLongestCommand);
      const std::lock_guard lock(lines->mutex);
      lines->read.push_back(std::move(line));
    }
    return true;
  });
  const std::lock_guard lock(lines->mutex);
  return lines->read;
}

bool IsRunning(const ProcessId& id) {
  const std::optional<ProcessStat> stat = ReadProcessStat(id.pid);
  return stat && stat->start_ticks == id.start_ticks && (stat->state == 'R' || stat->state == 'S');
}

}  // namespace

std::vector<SeenProcess> SeeProcesses(const std::vector<pid_t>& pids) {
  std::vector<SeenProcess> processes;
  for (const pid_t pid : pids) {
    std::optional<ProcessStat> stat = ReadProcessStat(pid);
    const bool may_be_dead = stat && (stat->state == 'Z' || stat->exiting);
    if (stat && (!may_be_dead || LiveThread(pid))) processes.push_back({pid, *std::move(stat)});
  }
  return processes;
}

bool AnyHandles(const std::vector<SeenProcess>& processes, int signal) {
  return std::ranges::any_of(
      processes, [&](const SeenProcess& process) { return HandlesSignal(process.stat, signal); });
}

void ProcessDetails::AddTo(std::vector<SeenProcess>& processes) {
  std::vector<pid_t> unread;
  std::vector<SeenProcess*> readers;
  for (SeenProcess& process : processes) {
    const SeenProcess* known = Find(known_, process.id());
    // After an exec, a process is another program.
    if (known != nullptr && known->stat.name == process.stat.name) {
      SeenProcess detailed = *known;
      detailed.stat = process.stat;
      detailed.spared = process.spared;
      process = std::move(detailed);
    } else {
      AddDescriptors(process);
    }
    process.wait_channel = WaitChannel(process.pid);
    const bool stopped = process.stat.state == 'T';
    process.pending = stopped ? PendingSignals(ReadProc(process.pid, "status")) : 0;
    if (process.command.empty() && process.stat.state != 'D' && !stuck_.contains(process.id())) {
      unread.push_back(process.pid);
      readers.push_back(&process);
    }
  }
  const std::vector<std::string> lines =
      unread.empty() ? std::vector<std::string>() : ReadCommandLines(unread);
  for (size_t i = 0; i < lines.size(); ++i) {
    readers[i]->command = absl::StrSplit(lines[i], absl::ByChar('\0'), absl::SkipEmpty());
  }
  if (lines.size() < readers.size()) stuck_.insert(readers[lines.size()]->id());
  for (const SeenProcess& process : processes) known_.erase(process.id());
  for (const auto& [id, departed] : known_) {
    const std::optional<ProcessStat> stat = ReadProcessStat(id.pid);
    if (!stat || stat->start_ticks != id.start_ticks || stat->wait_status == 0) continue;
    const auto parent = std::ranges::find(processes, stat->parent, &SeenProcess::pid);
    if (parent != processes.end()) parent->has_failed_child = true;
  }
  known_.clear();
  for (const SeenProcess& process : processes) known_[process.id()] = process;
}

SignalMask PendingSignals(absl::string_view status) {
  const std::pair<absl::string_view, absl::string_view> halves = absl::StrSplit(status, "ShdPnd:");
  SignalMask mask = 0;
  return absl::SimpleHexAtoi(halves.second.substr(0, halves.second.find('\n')), &mask) ? mask : 0;
}

void NoteDescriptor(int descriptor, const std::string& target, SeenProcess& process) {
  if (target == "/dev/fuse") process.serves_files = true;
  if (!target.starts_with("pipe:") || descriptor > STDERR_FILENO) return;
  (descriptor == STDIN_FILENO ? process.input : process.outputs.emplace_back()) = target;
}

std::vector<ProcessId> SendWave(const Wave& wave, int signal) {
  std::vector<ProcessId> stopping;
  for (const ProcessId& id : wave.stop) {
    if (SendSignal(OpenProcess(id), SIGSTOP)) stopping.push_back(id);
  }
  const BootTime give_up = BootNow() + kStoppingPatience;
  while (!wave.signal.empty() && std::ranges::any_of(stopping, IsRunning) && BootNow() < give_up) {
    absl::SleepFor(absl::Microseconds(200));
  }
  std::vector<ProcessId> reached;
  for (const ProcessId& id : wave.signal) {
    if (SendSignal(OpenProcess(id), signal)) reached.push_back(id);
  }
  for (const std::vector<ProcessId>* ids : {&wave.signal, &wave.resume}) {
    if (ids == &wave.signal && signal == SIGCONT) continue;
    for (const ProcessId& id : *ids) SendSignal(OpenProcess(id), SIGCONT);
  }
  return reached;
}

}  // namespace allstop
