#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "agent/keeper/subreapers/subreapers.h"
#include "allstop/internal/v1/caller.pb.h"
#include "common/base/printable.h"
#include "common/model/outcome.h"
#include "common/os/event_loop.h"
#include "common/os/files.h"
#include "common/os/packet_socket.h"
#include "common/os/process.h"
#include "common/os/system.h"
#include "common/part/files.h"
#include "common/part/reaper.h"
#include "common/part/witness.h"

namespace allstop::agent {
namespace {

constexpr absl::Duration kRedial = absl::Milliseconds(100);
// Without a keeper: how long the command waits to be started, and how long the proof that it is
// gone is kept.
constexpr absl::Duration kStartPatience = absl::Seconds(10);
constexpr absl::Duration kProofPatience = absl::Hours(1);

// The command's process, before it becomes the command.
struct Leader {
  pid_t pid = 0;
  std::string program;
  // A byte lets it go on. Closing it ends it. It writes back errno if the exec fails.
  Fd gate;
};

// It is started by the leader, to be born in the command's cgroup, but as the reaper's child.
void StartWitness(int news) {
  const pid_t reaper = getppid();
  prctl(PR_SET_NAME, kSignalWitnessName);
  if (syscall(SYS_clone, CLONE_PARENT | SIGCHLD, nullptr, nullptr, nullptr, nullptr) != 0) return;
  setsid();
  BeWitness(reaper, news);
}

bool HasGotTerm() {
  sigset_t pending;
  return sigpending(&pending) == 0 && sigismember(&pending, SIGTERM) == 1 && !IsIgnored(SIGTERM);
}

// `news` is for the witness, and -1 means none. Blocking every signal, unlike ignoring it, leaves
// the caller's dispositions for the command.
absl::StatusOr<Leader> ForkLeader(const std::string& program, const Argv& command, bool foreground,
                                  int news) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return ErrnoError("socketpair");
  }
  Leader leader{.program = program, .gate = Fd(ends[0])};
  const Fd gate(ends[1]);
  sigset_t all;
  sigset_t callers_mask;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, &callers_mask);
  const sighandler_t callers_sigchld = signal(SIGCHLD, SIG_DFL);
  if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) return ErrnoError("become a subreaper");
  leader.pid = fork();
  if (leader.pid < 0) return ErrnoError("fork");
  if (leader.pid > 0) return leader;

  leader.gate.Close();
  setpgid(0, 0);
  if (char go = 0; read(gate.get(), &go, 1) != 1) _exit(kOwnFailure);
  if (news >= 0) StartWitness(news);
  if (foreground) tcsetpgrp(STDIN_FILENO, getpid());
  (void)signal(SIGCHLD, callers_sigchld);
  sigprocmask(SIG_SETMASK, &callers_mask, nullptr);
  std::vector<char*> argv(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) argv[i] = const_cast<char*>(command[i].c_str());
  execvp(program.c_str(), argv.data());
  const int error = errno;
  send(gate.get(), &error, sizeof error, MSG_NOSIGNAL);
  _exit(error == ENOENT ? 127 : 126);
}

class Reaper {
 public:
  Reaper(const std::string& runtime_directory, Fd news, Leader leader, bool remote)
      : keeper_path_(JobSocketPath(runtime_directory)),
        news_(std::move(news)),
        leader_(std::move(leader)) {
    report_.set_remote(remote);
  }

  void Run() {
    const Subscription children = loop_.OnSignals({SIGCHLD}, [](int) {});
    news_watch_ = loop_.WhenReadable(news_.get(), [this] {
      news_watch_ = {};
      report_.set_caller_gone(true);
    });
    loop_.BeforeSleep([this] {
      ReadKeeper();
      ReapChildren();
      Report();
    });
    loop_.Run();
  }

 private:
  void ReapChildren() {
    int status = 0;
    pid_t pid = 0;
    while ((pid = waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL)) > 0) {
      if (pid != leader_.pid || report_.has_exit_code()) continue;
      wire::ReaperNews news;
      if (WIFSTOPPED(status)) {
        news.set_stop_signal(WSTOPSIG(status));
        SendPacket(news_, news);
        continue;
      }
      news.set_wait_status(status);
      news.set_cgroup_terminated(HasGotTerm());
      report_.set_cgroup_terminated(news.cgroup_terminated());
      SendPacket(news_, news);
      report_.set_exit_code(ShellExitCode(status));
      if (int error = 0; recv(leader_.gate.get(), &error, sizeof error, MSG_DONTWAIT) > 0) {
        report_.set_error(
            MessageOf(absl::ErrnoToStatus(error, "cannot run " + Quote(leader_.program))));
      }
    }
    if (pid == 0 && report_.has_exit_code() && EndLoneWitness()) {
      pid = waitpid(-1, nullptr, WNOHANG | __WALL);
    }
    if (pid >= 0 || errno != ECHILD || report_.empty()) return;
    report_.set_empty(true);
    wire::ReaperNews news;
    news.set_empty(true);
    SendPacket(news_, news);
  }

  // The keeper would otherwise begin a ladder for it.
  static bool EndLoneWitness() {
    const std::optional<ProcessId> witness = FindWitness(getpid(), /*leader=*/0);
    return witness && ChildrenOf(getpid()).size() == 1 && kill(witness->pid, SIGKILL) == 0 &&
           waitpid(witness->pid, nullptr, __WALL) == witness->pid;
  }

  void ReadKeeper() {
    wire::JobSocketResponse response;
    while (keeper_.valid()) {
      const Received received = ReceivePacket(keeper_, response);
      if (received == Received::kNothing) return;
      if (received == Received::kMessage) {
        Decide(response.error());
        continue;
      }
      keeper_watch_ = {};
      keeper_.Close();
      alone_since_ = BootNow();
    }
  }

  // The keeper's first answer says whether the command starts.
  void Decide(const std::string& refusal) {
    if (std::exchange(decided_, true)) return;
    wire::ReaperNews news;
    if (!refusal.empty() || report_.caller_gone()) {
      report_.set_error(refusal);
      news.set_refusal(refusal);
      SendPacket(news_, news);
      return leader_.gate.Close();
    }
    news.set_leader_pid(leader_.pid);
    SendPacket(news_, news);
    send(leader_.gate.get(), "!", 1, MSG_NOSIGNAL);
  }

  void Report() {
    if (!keeper_.valid()) Dial();
    wire::JobSocketRequest request;
    *request.mutable_reaper() = report_;
    if (keeper_.valid() && (!reported_ || !Same(*reported_, report_)) &&
        SendPacket(keeper_, request)) {
      reported_ = report_;
    }
  }

  void Dial() {
    reported_.reset();
    absl::StatusOr<Fd> keeper = ConnectForPackets(keeper_path_);
    if (keeper.ok()) {
      keeper_ = *std::move(keeper);
      keeper_watch_ = loop_.WhenReadable(keeper_.get(), [] {});
      return;
    }
    // A keeper that is done removes its job socket. One that has died leaves it.
    const bool done = absl::IsNotFound(keeper.status());
    const absl::Duration alone = BootNow() - alone_since_;
    if (done || alone > kStartPatience) Decide("the part has lost its keeper");
    if (report_.empty() && (done || alone > kProofPatience)) loop_.Stop();
    timer_ = loop_.After(kRedial, [] {});
  }

  const std::string keeper_path_;
  const Fd news_;
  Leader leader_;
  EventLoop loop_;
  Fd keeper_;
  BootTime alone_since_ = BootNow();
  bool decided_ = false;
  wire::ReaperReport report_;
  std::optional<wire::ReaperReport> reported_;
  Subscription news_watch_;
  Subscription keeper_watch_;
  Subscription timer_;
};

}  // namespace

int RunReaper(const Argv& arguments) {
  // Under a name of its own, it is not ended along with the keepers.
  prctl(PR_SET_NAME, kReaperName);
  HideEnvironment();
  int news = -1;
  int words = -1;
  if (arguments.size() != 5 || !absl::SimpleAtoi(arguments[1], &news) ||
      !absl::SimpleAtoi(arguments[2], &words) || fcntl(news, F_SETFD, FD_CLOEXEC) != 0) {
    return 2;
  }
  Argv command = absl::StrSplit(ReadAll(Fd(words).get()).value_or(""), absl::ByChar('\0'));
  command.pop_back();
  if (command.size() < 2) return 2;
  const bool remote = arguments[4] == kRemote;
  absl::StatusOr<Leader> leader = ForkLeader(command[0], {command.begin() + 1, command.end()},
                                             arguments[3] == kInForeground, remote ? -1 : news);
  if (!leader.ok()) {
    WriteAll(STDERR_FILENO, absl::StrCat("allstop: ", leader.status().message(), "\n"))
        .IgnoreError();
    return kOwnFailure;
  }
  // A pipe or a device that the caller passed on must close when the command is done with it.
  LetGoOfAllBut({news, leader->gate.get()});
  Reaper(arguments[0], Fd(news), *std::move(leader), remote).Run();
  return 0;
}

}  // namespace allstop::agent
