// The two other things that allstop-keeper can be started as. Both are subreapers that the CLI
// starts, and both outlive it. Each gets the arguments after its option, and returns the exit code.
#pragma once

#include "common/os/subprocess.h"

namespace allstop::agent {

// Starts the command of `allstop exec`, or one that has come over ssh, and reports on it to the
// part's keeper. The arguments are described in common/part/reaper.h.
int RunReaper(const Argv& arguments);

// Runs a daemon of a local cluster that has no cgroup, until the daemon and all that it started are
// gone. The arguments are described in common/os/subreapers.h.
int RunLocalSubreaper(const Argv& arguments);

}  // namespace allstop::agent
