#pragma once

#include <string>

#include "common/os/subprocess.h"

namespace allstop::cli {

// Where a shell that starts `muted` finds its standard output.
inline constexpr int kMutedOutputFd = 9;

// How sshd would have had `shell` run a command.
//
// The shell has already read its start-up files once, to run the far side. It has to do so again,
// since the command may use their functions and aliases. So it starts with its output muted where
// its syntax allows that, and puts the shims first on the PATH again afterwards.
struct ShellCommand {
  // An empty `command` means a login shell.
  ShellCommand(const std::string& shell, const std::string& command, const std::string& shim_path);

  Argv argv;
  bool muted = false;
};

}  // namespace allstop::cli
