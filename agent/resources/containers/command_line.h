// What the shim makes of the arguments of docker or podman. Nothing here does I/O.
#pragma once

#include <string>
#include <vector>

#include "common/os/subprocess.h"

namespace allstop::resources {

struct EngineLine {
  enum class Action {
    kNothing,
    kCreate,
    kStart,
    kExec,
  };

  Action action = Action::kNothing;
  // Those of the global options that choose the engine, as --NAME or --NAME=VALUE, with paths made
  // absolute.
  Argv options;
  // For kCreate: the index at which options can be inserted.
  size_t after_verb = 0;
  // For kStart and kExec.
  std::vector<std::string> containers;
  // The client stays, and would pass a signal on to the container.
  bool proxies_signals = false;
  // The words of a command that starts what cannot be followed, such as "compose".
  std::string unfollowed;
};

EngineLine ReadEngineLine(bool podman, const Argv& arguments, const std::string& directory);

// The value of the last of `options` with this name: "true" if it has none, and empty if it is
// absent.
std::string OptionValue(const Argv& options, absl::string_view name);

// Where the engine is or may be, as far as options and variables say. Empty for this machine.
std::string RemoteHost(bool podman, const Argv& options, const Environment& environment);

// The same for one address.
std::string RemoteHost(absl::string_view address);

}  // namespace allstop::resources
