#pragma once

#include <string>

#include "cli/commands/commands.h"

namespace allstop::cli {

Result BackUp(const Context& context, const std::string& path);

// These two are for a head's own machine, while no head runs. `head_config` is its config file.
Result BackUpStopped(const std::string& head_config, const std::string& path);
Result Restore(const std::string& head_config, const std::string& path, bool replace);

}  // namespace allstop::cli
