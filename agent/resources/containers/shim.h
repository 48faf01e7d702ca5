#pragma once

#include "agent/resources/shared/shim_call.h"
#include "common/base/status.h"

namespace allstop::resources {

// For docker and podman. It labels the containers that a call creates, and claims those that it
// starts.
absl::Status ShimEngine(ShimCall& call);

}  // namespace allstop::resources
