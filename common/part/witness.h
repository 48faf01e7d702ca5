// A signal does not say whether it was sent to one process, to its group or to its whole cgroup.
// `allstop exec` has to know, or its command would get the signal twice or not at all. So it has
// two witnesses, idle processes that no sender would choose by themselves: one in its own process
// group, and one in the command's cgroup.
#pragma once

#include <sys/types.h>

#include <array>
#include <csignal>
#include <optional>

#include "common/os/process.h"

namespace allstop {

// It lacks the word "allstop", since `pkill allstop` would pass for a signal to the whole cgroup.
inline constexpr char kSignalWitnessName[] = "signal-witness";

// With these, schedulers warn a job of its end. They do not begin the ladder.
inline constexpr std::array kWarningSignals = {SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGURG, SIGPWR};

// For a new child of `parent`, with all signals blocked. It sends a ReaperNews to `socket` for each
// warning, and leaves other signals pending, where a keeper can see them. It dies with its parent.
[[noreturn]] void BeWitness(pid_t parent, int socket);

// The one among a reaper's children, of which `leader` is the command.
std::optional<ProcessId> FindWitness(pid_t reaper, pid_t leader);

}  // namespace allstop
