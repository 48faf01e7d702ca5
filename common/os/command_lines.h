// What a process was started with, read so that one which hangs in the kernel hangs no reader.
#pragma once

#include <string>
#include <vector>

#include "common/os/process.h"

namespace allstop {

// Its first 4 KiB. Empty if it cannot be read, and one empty word if the program has yet to begin
// or has ended.
std::vector<std::string> CommandLineOf(pid_t pid);

// The kernel's short name, but for Python that of the script.
std::string ProgramOf(pid_t pid, const ProcessStat& stat);

}  // namespace allstop
