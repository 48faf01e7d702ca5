// Work that is of no kind that Allstop can follow. All that a node does is to notice that a job has
// run ssh.
#pragma once

#include <string>

#include "common/os/subprocess.h"

namespace allstop::resources {

// What the receipt has to say. Empty if the arguments start nothing.
std::string SshWarning(const Argv& arguments);

}  // namespace allstop::resources
