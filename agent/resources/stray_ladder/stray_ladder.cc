#include "agent/resources/stray_ladder/stray_ladder.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>

#include "agent/resources/shared/stamps.h"
#include "common/model/signals.h"
#include "common/os/system.h"

namespace allstop::resources {
namespace {

// Returns whether the process got the signal. One that has exited is no error.
absl::StatusOr<bool> SignalStray(const ProcessId& stray, int signal) {
  if (stray.pid == 1 || stray.pid == getpid()) return Refused("pid ", stray.pid, " is never ended");
  const Fd pidfd = OpenProcess(stray);
  if (!pidfd.valid()) return false;
  if (!SendSignal(pidfd, signal)) {
    if (errno == ESRCH) return false;
    return ErrnoError(absl::StrCat("signal pid ", stray.pid));
  }
  SendSignal(pidfd, SIGCONT);  // A stopped process would not run its handler.
  return true;
}

// Each process has a grace of its own. But one that was born since the ladder began shares the
// first, or a program that forks on the signal would never be killed.
int64_t StartOfGrace(const ProcessId& stray, const wire::StrayLadder& ladder) {
  const int64_t born = absl::ToInt64Milliseconds(TimeOfTicks(stray.start_ticks));
  return born < ladder.began_at() ? Stamp() : ladder.began_at();
}

}  // namespace

StrayStep StepStrayLadder(const std::vector<ProcessId>& strays, const v1::StopPolicy& policy,
                          wire::StrayLadder& ladder) {
  StrayStep step;
  if (strays.empty()) return step;
  if (!ladder.has_began_at()) ladder.set_began_at(Stamp());
  auto& reached = *ladder.mutable_processes();
  for (const ProcessId& stray : strays) {
    const auto known = std::find_if(reached.begin(), reached.end(), [&](const auto& process) {
      return ProcessId{process.pid(), process.start_ticks()} == stray;
    });
    const int64_t since =
        known != reached.end() ? known->signalled_at() : StartOfGrace(stray, ladder);
    const bool polite = Since(since) < FromProto(policy.grace());
    if (known != reached.end() && (polite || known->killed())) continue;
    const absl::StatusOr<bool> sent =
        SignalStray(stray, polite ? SignalNumber(policy.signal()) : SIGKILL);
    step.status.Update(sent.status());
    if (!sent.value_or(false)) continue;
    wire::StrayLadder::Process& process = known != reached.end() ? *known : *reached.Add();
    process.set_pid(stray.pid);
    process.set_start_ticks(stray.start_ticks);
    process.set_signalled_at(since);
    process.set_killed(!polite);
    ++(polite ? step.signalled_count : step.killed_count);
  }
  return step;
}

}  // namespace allstop::resources
