// The head drives a Kubernetes Job, in head/core. All that a node does is to notice that a job has
// run kubectl.
#pragma once

#include <string>

#include "common/os/subprocess.h"

namespace allstop::resources {

// What the receipt has to say. Empty if the arguments start nothing.
std::string KubectlWarning(const Argv& arguments);

}  // namespace allstop::resources
