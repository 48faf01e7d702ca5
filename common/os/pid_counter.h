// The kernel hands out pids in rising order, and starts over at pid_max. So a pid's number says
// when its process was born, even after it has died, as long as the counter has not gone round.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

namespace allstop {

// The last id that a process or thread of this PID namespace was given. Some kernels do not say.
std::optional<pid_t> LastPid();

struct PidCounter {
  pid_t last_pid = 0;
  // The processes and threads that the whole machine has started since it booted.
  uint64_t forks = 0;
};

std::optional<PidCounter> ReadPidCounter();

// Whether `pid` has been handed out since `then`. Unset if the counter may have gone round.
std::optional<bool> WasHandedOutSince(pid_t pid, const PidCounter& then);

}  // namespace allstop
