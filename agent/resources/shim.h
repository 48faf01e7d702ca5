// A shim is allstop-helper under the name of a program that makes things outside the process tree.
// It tells the keepers what is about to be made, marks that so it can be found, and becomes the
// program.
#pragma once

#include <string>

#include "common/os/subprocess.h"

namespace allstop::shims {

// With these, Slurm's commands find their controller.
inline constexpr char kSlurmVariables[] =
    "SLURM_CONF SLURM_CONF_SERVER SLURM_JWT SLURM_SACK_SOCKET";

// Whether argv[0] names a shim.
bool IsShim(const std::string& argv0);

// Returns only if the real program cannot be run, with the exit code.
int RunShim(Argv argv);

// Takes the shims and their doors out of this process's environment.
void HideShims();

}  // namespace allstop::shims
