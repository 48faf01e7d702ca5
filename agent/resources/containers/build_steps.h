// The steps of a build that BuildKit or Podman's service runs. They are not containers, and nothing
// ties them to the client that has asked for them, so they are never signalled. An engine ends a
// build whose client has gone, and the kernel shows whether it has.
#pragma once

#include "agent/resources/containers/container_set.h"

namespace allstop::resources {

// For a set whose memory has `builds_since_ticks`. Each of its launches is a build that has not
// ended by itself.
absl::Status CheckBuildSteps(ContainerSet& set);

}  // namespace allstop::resources
