// What a job runs with `exec` in a container that is not its own. The container has to stay, and an
// engine cannot signal an exec. So each such command gets a variable as its mark, and a shell in
// the container finds and signals its processes, which takes no rights beyond those of the exec
// itself.
#pragma once

#include "agent/resources/containers/container_set.h"

namespace allstop::resources {

// For a set whose memory has `entered`. It takes the commands to the request's rung, and checks.
absl::Status DriveEntered(ContainerSet& set);

}  // namespace allstop::resources
