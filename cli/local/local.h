// `allstop local`: a real head and real agents on loopback, each node a pretend machine.
#pragma once

#include <string>

#include "cli/commands/commands.h"
#include "cli/local/options.h"

namespace allstop::cli {

Result LocalUp(const LocalOptions& options, bool json);
Result LocalStatus(const std::string& directory, bool json);
// `daemon` is "head", for all that are dead, or one head or node by its name.
Result LocalRestart(const std::string& directory, const std::string& daemon);
Result LocalPreempt(const std::string& directory, const std::string& node);
Result LocalReboot(const std::string& directory, const std::string& node);
Result LocalDown(const std::string& directory);

}  // namespace allstop::cli
