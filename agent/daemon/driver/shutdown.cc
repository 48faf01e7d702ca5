#include "agent/daemon/driver/shutdown.h"

#include "common/config/daemon.h"
#include "common/os/subprocess.h"
#include "common/os/system.h"

namespace allstop::agent {
namespace {

bool SystemIsStopping() {
  // The agent may well be restarting, so a systemd that hangs must not use up the lease.
  const absl::StatusOr<RunResult> state =
      RunProgram({.argv = {"systemctl", "is-system-running"}, .timeout = absl::Seconds(10)});
  return state.ok() && state->output.starts_with("stopping");
}

}  // namespace

void LeaveIfShuttingDown(Driver& driver) {
  if (!SystemIsStopping()) return;
  driver.core().BeginShutdown();
  const absl::Duration time = driver.state().shutdown->deadline - BootNow() + absl::Seconds(5);
  NotifySystemd(absl::StrCat("STOPPING=1\nEXTEND_TIMEOUT_USEC=", absl::ToInt64Microseconds(time)));
  driver.loop().Run();
}

}  // namespace allstop::agent
