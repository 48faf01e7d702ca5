#pragma once

#include "cli/commands/commands.h"
#include "cli/exec/options.h"

namespace allstop::cli {

// Runs a command in the caller's place, and returns when all that it started is gone. The process
// must not have threads.
Result Exec(ExecOptions options, bool json);

}  // namespace allstop::cli
