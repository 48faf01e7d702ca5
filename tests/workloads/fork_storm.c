// Forks as fast as it can, each process in a session of its own, until it is killed. Run it only
// under a limit on processes.
//
//   fork_storm DEVICE LIFE
//
// As with stubborn, all share a flock on DEVICE. Each exits after LIFE attempts to fork.
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum { kLifetimeSeconds = 120, kMostProcesses = 1000 };

int main(int argc, char** argv) {
  struct rlimit limit;
  if (argc != 3 || getuid() == 0 || getrlimit(RLIMIT_NPROC, &limit) != 0 ||
      limit.rlim_cur > kMostProcesses) {
    return 64;
  }
  const int device = open(argv[1], O_RDWR | O_CREAT, 0666);
  if (device < 0 || flock(device, LOCK_SH) != 0) return 70;
  (void)signal(SIGTERM, SIG_IGN);
  (void)signal(SIGCHLD, SIG_IGN);
  const time_t expiry = time(NULL) + kLifetimeSeconds;
  const long life = strtol(argv[2], NULL, 10);
  const pid_t first = getpid();
  for (long left = life; time(NULL) < expiry && (left > 0 || getpid() == first); --left) {
    if (fork() != 0) continue;
    setsid();
    left = life + 1;
  }
  return 0;
}
