#pragma once

#include <set>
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

// The programs in a shell's script that start work outside its process tree.
struct NamedLaunchers {
  std::set<std::string> waiting;
  // These return while that work goes on.
  std::set<std::string> detaching;
};

NamedLaunchers LaunchersIn(const std::string& script);

// As Detaches, for a command that gets this process's standard input, which may be a shell's
// script.
bool CallDetaches(const std::string& command);

}  // namespace allstop::resources
