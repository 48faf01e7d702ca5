#include "cli/local/daemons.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <csignal>

#include "absl/strings/ascii.h"
#include "common/os/files.h"
#include "common/os/process.h"
#include "common/os/subprocess.h"
#include "common/os/system.h"

namespace allstop::cli {
namespace {

constexpr int kStartTimeoutMs = 30'000;
constexpr int kDeathTimeoutMs = 2'000;

absl::StatusOr<Fd> BindAbstract(const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  Fd fd(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (bind(fd.get(), reinterpret_cast<sockaddr*>(&address),
           offsetof(sockaddr_un, sun_path) + 1 + name.size()) != 0) {
    return ErrnoError("bind a notification socket");
  }
  return fd;
}

absl::Status Failed(const Daemon& daemon, const Child& child) {
  child.Wait();
  if (const absl::Status error = child.StartError(); !error.ok()) return Refused(error.message());
  const std::string log(absl::StripAsciiWhitespace(ReadFile(daemon.log).value_or("")));
  return Refused(log.substr(log.rfind('\n') + 1), " (from ", daemon.log, ")");
}

struct Starting {
  Child child;
  Fd notifications;
};

absl::StatusOr<Starting> Spawn(const Daemon& daemon) {
  const std::string name = "allstop-" + RandomHex(8);
  ASSIGN_OR_RETURN(Fd notifications, BindAbstract(name));
  Environment environment = OwnEnvironment();
  environment["NOTIFY_SOCKET"] = "@" + name;
  if (daemon.cgroup) RETURN_IF_ERROR(daemon.cgroup->Create());
  const Argv argv = {SiblingProgram(daemon.program), "--config", daemon.config};
  ASSIGN_OR_RETURN(const Fd log, Open(daemon.log, O_WRONLY | O_CREAT | O_APPEND, 0644));
  ASSIGN_OR_RETURN(Child child,
                   Child::Spawn({.argv = daemon.cgroup ? argv : daemon.subreapers.Command(argv),
                                 .environment = environment,
                                 .descriptors = {-1, log.get(), log.get()},
                                 .directories = {"/"},
                                 .cgroup = daemon.cgroup ? daemon.cgroup->path() : ""}));
  return Starting{std::move(child), std::move(notifications)};
}

}  // namespace

pid_t Daemon::pid() const { return DirectoryOwner(state_dir); }

absl::Status StartDaemons(const std::vector<Daemon>& daemons) {
  std::vector<Starting> starting;
  for (const Daemon& daemon : daemons) {
    ASSIGN_OR_RETURN(Starting one, Spawn(daemon));
    starting.push_back(std::move(one));
  }
  for (size_t i = 0; i < daemons.size(); ++i) {
    std::array<pollfd, 2> events = {{{.fd = starting[i].notifications.get(), .events = POLLIN},
                                     {.fd = starting[i].child.pidfd().get(), .events = POLLIN}}};
    if (TEMP_FAILURE_RETRY(poll(events.data(), events.size(), kStartTimeoutMs)) <= 0) {
      return absl::DeadlineExceededError(
          absl::StrCat(daemons[i].program, " is slow to start; see ", daemons[i].log));
    }
    if (events[0].revents == 0) return Failed(daemons[i], starting[i].child);
  }
  return absl::OkStatus();
}

absl::Status CheckDead(const Daemon& daemon) {
  if (const absl::StatusOr<Fd> pidfd = OpenPidfd(daemon.pid()); pidfd.ok()) {
    pollfd exit{.fd = pidfd->get(), .events = POLLIN};
    poll(&exit, 1, kDeathTimeoutMs);
  }
  const pid_t pid = daemon.pid();
  return pid == 0 ? absl::OkStatus()
                  : Refused(daemon.program, " is still running, as process ", pid);
}

absl::Status KillDaemon(const Daemon& daemon) {
  const pid_t pid = daemon.pid();
  const absl::StatusOr<Fd> pidfd = OpenPidfd(pid);
  if (pidfd.ok() && daemon.pid() == pid) SendSignal(*pidfd, SIGKILL);
  return CheckDead(daemon);
}

}  // namespace allstop::cli
