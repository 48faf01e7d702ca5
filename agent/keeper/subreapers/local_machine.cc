#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <filesystem>
#include <optional>
#include <string>

#include "agent/keeper/subreapers/subreapers.h"
#include "common/os/descendants.h"
#include "common/os/files.h"
#include "common/os/input_file.h"
#include "common/os/subreapers.h"
#include "common/os/system.h"

namespace allstop::agent {
namespace {

absl::Status Contain(const std::string& directory, const Argv& program) {
  sigset_t signals;
  sigfillset(&signals);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) return ErrnoError("become a subreaper");
  const std::optional<ProcessId> self = IdOf(getpid());
  if (!self) return Refused("/proc does not show this process");
  ASSIGN_OR_RETURN(const std::string boot, ReadWord(kKernelBootIdFile));
  const std::string record = absl::StrCat(directory, "/", boot, ".", RandomHex(4));
  ASSIGN_OR_RETURN(const Fd lock, LockDirectory(record));

  const absl::StatusOr<Child> child =
      Child::Spawn({.argv = program, .descriptors = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}});
  bool killing = false;
  for (pid_t reaped = 0; (reaped = waitpid(-1, nullptr, WNOHANG | __WALL)) >= 0;) {
    if (reaped > 0) continue;
    if (killing) KillDescendants(*self);
    constexpr timespec kBetweenKills{.tv_nsec = 20'000'000};
    if (sigtimedwait(&signals, nullptr, killing ? &kBetweenKills : nullptr) ==
        Subreapers::kKillOrder) {
      killing = true;
    }
  }
  if (errno != ECHILD) return ErrnoError("waitpid");
  std::error_code ignored;
  std::filesystem::remove_all(record, ignored);
  return child.ok() ? child->StartError() : child.status();
}

}  // namespace

int RunLocalSubreaper(const Argv& arguments) {
  if (arguments.size() < 2) return 2;
  prctl(PR_SET_NAME, "allstop-local");
  HideEnvironment();
  const absl::Status status = Contain(arguments[0], {arguments.begin() + 1, arguments.end()});
  if (status.ok()) return 0;
  WriteAll(STDERR_FILENO, absl::StrCat("allstop-keeper: ", status.message(), "\n")).IgnoreError();
  return 1;
}

}  // namespace allstop::agent
