#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "agent/keeper/driver/keeper.h"
#include "agent/keeper/subreapers/subreapers.h"
#include "agent/watchdog/feeder.h"
#include "common/base/version.h"
#include "common/os/files.h"
#include "common/os/log.h"
#include "common/os/memory_protection.h"
#include "common/os/stall_watch.h"
#include "common/os/subreapers.h"
#include "common/os/system.h"
#include "common/part/files.h"
#include "common/part/reaper.h"

int main(int argc, char** argv) {
  using allstop::Fd;
  namespace agent = allstop::agent;

  if (argc == 2 && absl::string_view(argv[1]) == "--version") {
    return std::printf("allstop-keeper %s\n", allstop::ReleaseName()) < 0 ? 1 : 0;
  }
  // No job id starts with a dash.
  const absl::string_view option = argc > 1 ? argv[1] : "";
  if (option == allstop::kReaperOption) std::_Exit(agent::RunReaper({argv + 2, argv + argc}));
  if (option == allstop::Subreapers::kOption) {
    std::_Exit(agent::RunLocalSubreaper({argv + 2, argv + argc}));
  }
  if (option == agent::kFeederOption && argc == 3) return agent::RunFeeder(argv[2]);
  allstop::wire::KeeperSetup setup;
  if (fcntl(allstop::kAgentSocketFd, F_SETFD, FD_CLOEXEC) != 0 ||
      fcntl(allstop::kDirectoryLockFd, F_SETFD, FD_CLOEXEC) != 0 ||
      !setup.ParseFromFileDescriptor(STDIN_FILENO) || setup.directory().empty()) {
    (void)std::fputs("allstop-keeper is started by Allstop's other programs, not by hand\n",
                     stderr);
    return 2;
  }
  // An agent's arguments are JOB NODE LOG_FORMAT.
  if (argc >= 4) {
    const bool json = absl::string_view(argv[3]) == "json";
    allstop::ConfigureLog(json ? allstop::LogFormat::kJson : allstop::LogFormat::kText,
                          {.job = argv[1], .node = argv[2]});
  }
  // Jobs signal their parents, and whatever else has their id in its command line.
  for (const int signal :
       {SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGTSTP, SIGPIPE, SIGXFSZ}) {
    (void)std::signal(signal, SIG_IGN);
  }
  sigset_t handled;
  sigemptyset(&handled);
  sigaddset(&handled, SIGCHLD);
  sigaddset(&handled, SIGTERM);
  sigaddset(&handled, SIGIO);
  sigprocmask(SIG_BLOCK, &handled, nullptr);

  allstop::HideEnvironment();
  allstop::ProtectFromMemoryPressure();
  allstop::RaiseDescriptorLimit();
  allstop::EventLoop loop;
  agent::Keeper keeper(loop, setup, Fd(allstop::kAgentSocketFd), Fd(allstop::kDirectoryLockFd));
  [[maybe_unused]] const allstop::Subscription stalls = allstop::WatchForStalls(loop);
  loop.Run();
  allstop::FlushLog();
  std::_Exit(0);  // The writer may be stuck on its disk.
}
