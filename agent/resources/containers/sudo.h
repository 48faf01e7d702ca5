// `sudo docker` has neither the job's PATH nor its DOCKER_HOST. So the shim stands in front of
// sudo, and the engine is reached and checked through sudo too, as the job's user.
#pragma once

#include <optional>
#include <string>

#include "common/os/subprocess.h"

namespace allstop::resources {

struct SudoLine {
  // The index of the command among sudo's arguments.
  size_t command_at = 0;
  // What makes sudo run another command as it would run this one, and never ask for a password.
  Argv same_way;
  // Sudo returns while the command runs.
  bool background = false;
  // The command runs after the target account's profile, which may choose another engine.
  bool login = false;
};

// Unset if sudo runs no command. It does no I/O.
std::optional<SudoLine> ReadSudoLine(const Argv& arguments);

// Whether the rules allow the command. Unlike a refused run, asking raises no alarm. `sudo` is the
// program with a SudoLine's `same_way`.
bool SudoAllows(const Argv& sudo, const Argv& command);

}  // namespace allstop::resources
