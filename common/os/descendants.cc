#include "common/os/descendants.h"

#include <algorithm>
#include <csignal>

#include "absl/time/clock.h"
#include "common/os/system.h"

namespace allstop {
namespace {

// For which one sweep goes on stopping newcomers before it kills.
constexpr absl::Duration kLongestRoundUp = absl::Milliseconds(500);

}  // namespace

bool AnyInLineage(pid_t pid, const std::function<bool(const ProcessId&)>& test) {
  std::set<pid_t> visited;  // Pids that change hands during the walk can form a circle.
  for (std::optional<ProcessStat> stat; visited.insert(pid).second && (stat = ReadProcessStat(pid));
       pid = stat->parent) {
    if (test({pid, stat->start_ticks})) return true;
  }
  return false;
}

// /proc may hide the root itself.
bool CallerIsBelow(pid_t root) {
  for (pid_t pid = getpid(); pid > 0; pid = ReadProcessStat(pid).value_or(ProcessStat()).parent) {
    if (pid == root) return true;
  }
  return false;
}

std::set<ProcessId> StopDescendants(const ProcessId& subreaper, const std::set<ProcessId>& except) {
  // A subreaper that ran would free places too, and would tell its caller of a command that stops.
  if (subreaper.pid != getpid()) SendSignal(OpenProcess(subreaper), SIGSTOP);
  std::set<ProcessId> stopped;
  std::optional<BootTime> give_up;
  for (size_t known = SIZE_MAX; stopped.size() != known && BootNow() < give_up.value_or(kNever);) {
    known = stopped.size();
    VisitDescendants(subreaper, [&](const ProcessId& id, const ProcessStat&, const Fd& pidfd) {
      if (except.contains(id)) return false;
      if (stopped.insert(id).second) SendSignal(pidfd, SIGSTOP);
      return true;
    });
    if (!give_up) give_up = BootNow() + kLongestRoundUp;
  }
  return stopped;
}

bool ProcHidesProcesses() { return !IdOf(1); }

bool IsHidden(pid_t pid) {
  // Signal 0 is never sent. It only asks whether the process exists.
  return !IdOf(pid) && ProcHidesProcesses() && (kill(pid, 0) == 0 || errno != ESRCH);
}

std::vector<pid_t> HiddenChildrenOf(pid_t parent, const std::set<ProcessId>& except) {
  std::vector<pid_t> children = ProcHidesProcesses() ? ChildrenOf(parent) : std::vector<pid_t>();
  std::erase_if(children, [&](pid_t pid) {
    return !IsHidden(pid) || std::ranges::count(except, pid, &ProcessId::pid) > 0;
  });
  return children;
}

int SignalHiddenChildren(const ProcessId& parent, const std::vector<int>& signals,
                         const std::set<ProcessId>& except) {
  int reached = 0;
  for (const pid_t pid : HiddenChildrenOf(parent.pid, except)) {
    // Open first and list afterwards, so that the listing is about the very process that is opened.
    const Fd pidfd = OpenPidfd(pid).value_or(Fd());
    if (std::ranges::count(ChildrenOf(parent.pid), pid) == 0 || IdOf(parent.pid) != parent)
      continue;
    bool sent = false;
    for (const int signal : signals) sent |= SendSignal(pidfd, signal);
    if (sent) ++reached;
  }
  return reached;
}

void KillDescendants(const ProcessId& subreaper, const std::set<ProcessId>& except) {
  const bool ran = ReadProcessStat(subreaper.pid).value_or(ProcessStat()).state != 'T';
  for (const ProcessId& id : StopDescendants(subreaper, except)) {
    SendSignal(OpenProcess(id), SIGKILL);
  }
  SignalHiddenChildren(subreaper, {SIGKILL}, except);
  if (ran && subreaper.pid != getpid()) SendSignal(OpenProcess(subreaper), SIGCONT);
}

// A process hands its children up before it counts as dead. So if the list is the same before and
// after each was found dead, none has come in between, and no reaping has made a reading skip one.
// Only the first process of a PID namespace keeps its children, and is their subreaper.
bool HasOnlyDeadChildren(pid_t subreaper, const std::set<ProcessId>& except) {
  const std::vector<pid_t> children = ChildrenOf(subreaper);
  const auto counts_for_nothing = [&](pid_t pid) {
    const std::optional<ProcessId> id = IdOf(pid);
    return id && (except.contains(*id) || (!LiveThread(pid) && HasOnlyDeadChildren(pid, except)));
  };
  return std::ranges::all_of(children, counts_for_nothing) && ChildrenOf(subreaper) == children;
}

bool EmptyTree(const ProcessId& root, BootTime deadline) {
  const Fd pidfd = OpenProcess(root);
  if (HasExited(pidfd) || CallerIsBelow(root.pid) || !SendSignal(pidfd, SIGSTOP)) return false;
  for (absl::Duration pause = absl::Microseconds(100); !HasExited(pidfd);
       pause = std::min(2 * pause, absl::Milliseconds(10))) {
    KillDescendants(root);
    const char state = ReadProcessStat(root.pid).value_or(ProcessStat()).state;
    if ((state == 'T' || state == 't') && HasOnlyDeadChildren(root.pid)) return true;
    if (BootNow() >= deadline) break;
    SendSignal(pidfd, SIGSTOP);
    absl::SleepFor(pause);
  }
  SendSignal(pidfd, SIGCONT);
  return false;
}

}  // namespace allstop
