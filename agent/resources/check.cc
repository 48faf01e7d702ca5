#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include "agent/resources/modes.h"
#include "agent/resources/node_check/node_check.h"
#include "common/os/fd.h"

namespace allstop::resources {

int CheckNode() {
  // Whoever interrupts `allstop check --kill` expects that nothing more is killed.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const Fd output(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3));
  wire::NodeCheck check;
  if (!check.ParseFromFileDescriptor(STDIN_FILENO)) return 2;
  return RunNodeCheck(check).SerializeToFileDescriptor(output.get()) ? 0 : 1;
}

}  // namespace allstop::resources
