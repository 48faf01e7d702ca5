#include "common/os/subreapers.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "common/os/files.h"
#include "common/os/system.h"

namespace allstop {
namespace {

// A subreaper inherits orphans, and those send their parents the usual signals.
constexpr int kKillOrder = SIGPWR;

// For which one sweep goes on stopping newcomers before it kills.
constexpr absl::Duration kLongestRoundUp = absl::Milliseconds(500);

void SignalDescendants(const ProcessId& root, int signal) {
  VisitDescendants(root, [signal](const ProcessId&, const ProcessStat&, const Fd& pidfd) {
    SendSignal(pidfd, signal);
    return true;
  });
}

bool CallerIsBelow(pid_t root) {
  for (pid_t pid = getpid(); pid > 0; pid = ReadProcessStat(pid).value_or(ProcessStat()).parent) {
    if (pid == root) return true;
  }
  return false;
}

void RemoveRecord(const std::string& record) {
  std::error_code ignored;
  std::filesystem::remove_all(record, ignored);
}

}  // namespace

Argv Subreapers::Command(const Argv& program) const {
  Argv command = {SiblingProgram("allstop-helper"), "hold", directory_};
  command.insert(command.end(), program.begin(), program.end());
  return command;
}

absl::Status Subreapers::Hold(const Argv& program) const {
  sigset_t signals;
  sigfillset(&signals);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) return ErrnoError("become a subreaper");
  const std::optional<ProcessId> self = IdOf(getpid());
  if (!self) return Refused("/proc does not show this process");
  ASSIGN_OR_RETURN(const std::string boot, ReadWord(kKernelBootIdFile));
  const std::string record = absl::StrCat(directory_, "/", boot, ".", RandomHex(4));
  ASSIGN_OR_RETURN(const Fd lock, LockDirectory(record));

  const absl::StatusOr<Child> child =
      Child::Spawn({.argv = program, .descriptors = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}});
  bool killing = false;
  for (pid_t reaped = 0; (reaped = waitpid(-1, nullptr, WNOHANG | __WALL)) >= 0;) {
    if (reaped > 0) continue;
    if (killing) KillDescendants(*self);
    constexpr timespec kBetweenKills{.tv_nsec = 20'000'000};
    if (sigtimedwait(&signals, nullptr, killing ? &kBetweenKills : nullptr) == kKillOrder) {
      killing = true;
    }
  }
  if (errno != ECHILD) return ErrnoError("waitpid");
  RemoveRecord(record);
  return child.ok() ? child->StartError() : child.status();
}

absl::StatusOr<bool> Subreapers::Populated() const {
  ASSIGN_OR_RETURN(const Census census, Count());
  if (!census.alive.empty()) return true;
  if (census.lost.empty()) return false;
  return absl::UnknownError(absl::StrCat("the allstop-helper of ", census.lost[0],
                                         " was killed, so processes may have got away"));
}

bool Subreapers::HoldCaller() const {
  const std::vector<ProcessId> alive = Count().value_or(Census()).alive;
  return std::any_of(alive.begin(), alive.end(),
                     [](const ProcessId& subreaper) { return CallerIsBelow(subreaper.pid); });
}

void Subreapers::Freeze() const {
  const Census census = Count().value_or(Census());
  for (const ProcessId& subreaper : census.alive) SignalDescendants(subreaper, SIGSTOP);
}

absl::Status Subreapers::Kill() const {
  ASSIGN_OR_RETURN(Census census, Count());
  // The caller's own subreaper comes last.
  std::partition(census.alive.begin(), census.alive.end(),
                 [](const ProcessId& subreaper) { return !CallerIsBelow(subreaper.pid); });
  absl::Status status;
  for (const ProcessId& subreaper : census.alive) {
    const Fd pidfd = OpenProcess(subreaper);
    if (SendSignal(pidfd, SIGCONT) && SendSignal(pidfd, kKillOrder)) continue;
    if (errno == EPERM) status = ErrnoError(absl::StrCat("signal process ", subreaper.pid));
  }
  return status;
}

void Subreapers::ForgetLost() const {
  const Census census = Count().value_or(Census());
  for (const std::string& record : census.lost) RemoveRecord(record);
}

absl::StatusOr<Subreapers::Census> Subreapers::Count() const {
  Census census;
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ListDirectory(directory_));
  ASSIGN_OR_RETURN(const std::string boot, ReadWord(kKernelBootIdFile));
  for (const std::string& name : names) {
    if (!absl::StartsWith(name, boot)) continue;
    const std::string record = absl::StrCat(directory_, "/", name);
    const std::optional<ProcessId> owner = IdOf(DirectoryOwner(record));
    if (owner && DirectoryOwner(record) == owner->pid) {
      census.alive.push_back(*owner);
      continue;
    }
    // A subreaper that ends in order removes its record before it lets go of the lock.
    const absl::StatusOr<std::vector<std::string>> left = ListDirectory(record);
    if (absl::IsNotFound(left.status())) continue;
    RETURN_IF_ERROR(left.status());
    if (!left->empty()) census.lost.push_back(record);
  }
  return census;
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
bool HasOnlyDeadChildren(pid_t subreaper, const std::set<ProcessId>& except) {
  const std::vector<pid_t> children = ChildrenOf(subreaper);
  const auto counts_for_nothing = [&](pid_t pid) {
    const std::optional<ProcessId> id = IdOf(pid);
    return id && (except.contains(*id) || !LiveThread(pid));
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
