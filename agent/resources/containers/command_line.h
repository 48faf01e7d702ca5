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
    // It starts something that the line does not name.
    kOther,
  };

  Action action = Action::kNothing;
  // Those of the global options that choose the engine, as --NAME or --NAME=VALUE, with paths made
  // absolute.
  Argv options;
  // All other arguments.
  Argv without_engine;
  std::string verb;
  // For kCreate and kExec: the index at which options can be inserted.
  size_t after_verb = 0;
  // For kCreate: the index after `--restart always`, or 0.
  size_t after_always = 0;
  // For kStart and kExec.
  std::vector<std::string> containers;
  // For kExec.
  std::string user;
  // The client stays, and would pass a signal on to what it has started, or close its streams.
  bool proxies_signals = false;
  // The client returns only when what it has started has ended.
  bool waits = false;
  bool builds = false;
  // What it starts goes to another scheduler.
  bool hands_over = false;
  // The words of a command whose work cannot be marked on this line, such as "compose".
  std::string unfollowed;
};

EngineLine ReadEngineLine(bool podman, const Argv& arguments, const std::string& directory);
// For docker-compose.
EngineLine ReadComposeLine(const Argv& arguments, const std::string& directory);

// Whether a value of --host is one that a shim has made for a call.
bool IsCallSocket(absl::string_view host);

// The value of the last of `options` with this name: "true" if it has none, and empty if it is
// absent.
std::string OptionValue(const Argv& options, absl::string_view name);

// Where the engine is or may be, as far as options and variables say. Empty for this machine.
std::string RemoteHost(bool podman, const Argv& options, const Environment& environment);

// The same for one address.
std::string RemoteHost(absl::string_view address);

}  // namespace allstop::resources
