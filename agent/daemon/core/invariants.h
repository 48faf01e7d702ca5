// What has to be true of the state between any two events.
#pragma once

#include "agent/daemon/core/state.h"

namespace allstop::agent {

// An error names the first invariant that is broken.
absl::Status CheckInvariants(const State& state);

}  // namespace allstop::agent
