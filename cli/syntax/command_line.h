#pragma once

#include <string>
#include <vector>

#include "cli/syntax/outcome.h"

namespace allstop::cli {

// Parses the arguments after the program's name, and runs the command that they name.
Outcome RunCommandLine(std::vector<std::string> arguments);

}  // namespace allstop::cli
