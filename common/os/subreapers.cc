#include "common/os/subreapers.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "absl/strings/match.h"
#include "common/os/descendants.h"
#include "common/os/files.h"
#include "common/os/system.h"

namespace allstop {
namespace {

// A subreaper inherits orphans, and those send their parents the usual signals.
constexpr int kKillOrder = SIGPWR;

void SignalDescendants(const ProcessId& root, int signal) {
  VisitDescendants(root, [signal](const ProcessId&, const ProcessStat&, const Fd& pidfd) {
    SendSignal(pidfd, signal);
    return true;
  });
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

}  // namespace allstop
