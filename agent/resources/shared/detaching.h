#pragma once

#include <string>

#include "common/os/subprocess.h"

namespace allstop::resources {

// Whether one of the words is such an option, as in `screen -dmS` and `docker run -itd`.
bool SaysDetach(const Argv& words);

// Whether a shell's command shows that it leaves something running when it returns. That it does
// not proves nothing, since any program may.
bool Detaches(const std::string& command);
// The same without its launchers, for a caller that reads their lines itself.
bool Backgrounds(const std::string& command);

// The same for a command that gets this process's standard input, which may be a shell's script.
bool CallDetaches(const std::string& command);

}  // namespace allstop::resources
