#include "agent/resources/shared/foreground.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "common/model/outcome.h"
#include "common/os/process.h"
#include "common/os/system.h"

namespace allstop::resources {

void StandInFor(const std::function<int()>& program, const std::function<void(int)>& on_return) {
  sigset_t awaited;
  sigset_t callers_mask;
  sigemptyset(&awaited);
  sigaddset(&awaited, SIGCHLD);
  for (const int one : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM}) {
    if (!IsIgnored(one)) sigaddset(&awaited, one);
  }
  sigprocmask(SIG_BLOCK, &awaited, &callers_mask);
  const auto on_child = signal(SIGCHLD, SIG_DFL);
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) return;
  if (child == 0) {
    // SIGKILL cannot be passed on.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    (void)signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &callers_mask, nullptr);
    _exit(program());
  }

  bool disturbed = false;
  int status = 0;
  // Signals with lower numbers are taken first, and all of these come before SIGCHLD.
  for (siginfo_t info = {}; info.si_signo != SIGCHLD || waitpid(child, &status, WNOHANG) == 0;) {
    if (sigwaitinfo(&awaited, &info) < 0 || info.si_signo == SIGCHLD) continue;
    disturbed = true;
    // What comes from the terminal reaches the child too.
    if (info.si_code != SI_KERNEL) kill(child, info.si_signo);
  }
  if (WIFEXITED(status) && WEXITSTATUS(status) < kLowestCodeOfASignal && !disturbed)
    on_return(WEXITSTATUS(status));
  EndLike(status);
}

}  // namespace allstop::resources
