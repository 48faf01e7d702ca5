#include "cli/ssh/remote_command.h"

#include <pwd.h>
#include <unistd.h>

#include <csignal>
#include <optional>
#include <string>
#include <utility>

#include "absl/time/clock.h"
#include "cli/exec/job_control.h"
#include "cli/exec/start_reaper.h"
#include "cli/ssh/agent_part.h"
#include "cli/ssh/hang_ups.h"
#include "cli/ssh/shell_command.h"
#include "common/os/event_loop.h"
#include "common/os/files.h"
#include "common/os/packet_socket.h"
#include "common/os/process.h"
#include "common/os/system.h"
#include "common/part/far_side.h"
#include "common/part/job_socket.h"

namespace allstop::cli {
namespace {

// The node's own command may have ended since the part was opened. What that has left behind has to
// be gone before the node can have a part for remote commands alone.
constexpr absl::Duration kReopeningPatience = absl::Minutes(2);

std::string LoginShell() {
  const passwd* account = getpwuid(getuid());
  const std::string shell = account == nullptr ? GetEnv("SHELL") : account->pw_shell;
  return shell.empty() ? "/bin/sh" : shell;
}

class RemoteCommand {
 public:
  explicit RemoteCommand(const wire::FarRequest& request)
      : request_(request), directory_(request.runtime_directory()) {
    sigprocmask(SIG_BLOCK, nullptr, &commands_mask_);
    signals_ = loop_.OnSignals(
        {SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGCONT, SIGTTOU, SIGPIPE},
        [this](int signal) { OnSignal(signal); });
  }

  absl::Status Start() {
    if (!request_.run().with_agent()) return TryStart();
    for (const BootTime give_up = BootNow() + kReopeningPatience;;) {
      // The part does not need its agent, which may be restarting.
      const absl::Status found = FindAgentPart(request_.origin(), give_up).status();
      if (!absl::IsUnavailable(found)) RETURN_IF_ERROR(found);
      absl::Status started = TryStart();
      if (started.ok() || !found.ok() || BootNow() >= give_up ||
          !(absl::IsUnavailable(started) || absl::IsAborted(started))) {
        return started;
      }
    }
  }

  [[noreturn]] void Follow() {
    // sshd waits for the ends of these, which are the command's to close.
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, kMutedOutputFd}) {
      dup2(null_.get(), stream);
    }
    [[maybe_unused]] const Subscription watch =
        loop_.WhenReadable(news_.get(), [this] { ReadNews(); });
    loop_.Run();
    if (!wait_status_) _exit(kSshFailure);
    EndLike(*wait_status_);
  }

 private:
  // ABORTED if the part turns out to be ending.
  absl::Status TryStart() {
    wire::JobSocketRequest request;
    *request.mutable_remote_greeting() = MakeGreeting(OwnEnvironment());
    ASSIGN_OR_RETURN(const wire::JobSocketResponse keeper, CallKeeper(directory_, request));
    if (keeper.ending()) return absl::AbortedError("the job is being ended");

    const std::string shell = LoginShell();
    const ShellCommand command(shell, request_.run().command(), keeper.shim_path());
    dup2(command.muted ? null_.get() : kMutedOutputFd, STDOUT_FILENO);
    fcntl(kMutedOutputFd, F_SETFD, command.muted ? 0 : FD_CLOEXEC);
    ASSIGN_OR_RETURN(news_, StartReaper({.runtime_directory = directory_,
                                         .program = shell,
                                         .argv = command.argv,
                                         .environment = keeper.environment(),
                                         .mask = commands_mask_,
                                         .remote = true},
                                        control_));
    wire::ReaperNews news;
    while (AwaitPacket(news_, news, absl::Hours(1)) == Received::kMessage && !news.empty()) {
      if (!news.refusal().empty()) {
        return IsEnding(directory_, {}) ? absl::AbortedError(news.refusal())
                                        : Refused(news.refusal());
      }
      if (news.leader_pid() == 0) continue;
      control_.OnStarted(news.leader_pid());
      return absl::OkStatus();
    }
    return Refused("its reaper has died");
  }

  void OnSignal(int signal) {
    if (signal == SIGPIPE || signal == SIGTTOU || signal == SIGCONT) return;
    if (signal != SIGHUP) return control_.SignalGroup(signal);
    // A terminal's hang-up goes to the leader of its session, which the command would have been.
    if (IsEnding(directory_, kOrderDelay)) return;
    control_.SignalLeader(SIGHUP);
    control_.SignalLeader(SIGCONT);
  }

  void ReadNews() {
    wire::ReaperNews news;
    if (ReceivePacket(news_, news) == Received::kClosed || news.empty()) return loop_.Stop();
    // The keeper stops a shell while its command saves.
    if (news.stop_signal() != 0 && !IsEnding(directory_, {})) {
      control_.OnCommandStopped(news.stop_signal());
    }
    if (!news.has_wait_status()) return;
    wait_status_ = news.wait_status();
    // The end of a session's leader hangs up on the processes that have its terminal.
    if (!control_.has_terminal() || !IsEnding(directory_, {})) loop_.Stop();
  }

  const wire::FarRequest& request_;
  const std::string directory_;
  const Fd null_{open("/dev/null", O_RDWR | O_CLOEXEC)};
  EventLoop loop_;
  JobControl control_;
  sigset_t commands_mask_{};
  Subscription signals_;
  Fd news_;
  std::optional<int> wait_status_;
};

}  // namespace

absl::Status RunRemoteCommand(const wire::FarRequest& request) {
  ShieldOutput(STDOUT_FILENO, request.runtime_directory());
  ShieldOutput(STDERR_FILENO, request.runtime_directory());
  // This comes before any other descriptor could get that number.
  if (dup2(STDOUT_FILENO, kMutedOutputFd) < 0) return ErrnoError("dup2");
  RemoteCommand command(request);
  RETURN_IF_ERROR(command.Start());
  command.Follow();
}

}  // namespace allstop::cli
