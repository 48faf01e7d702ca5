// The stream to the head: dialing, heartbeats, and the lease that they earn.
#pragma once

#include "agent/daemon/core/state.h"

namespace allstop::agent {

void OnHeadMessage(State& state, const wire::LinkResponse& message);

// The stream has ended. `refused` says that the head answered, but with a no.
void OnLinkDown(State& state, bool refused);

// Sends what is due, and returns when to be called again.
BootTime MaintainLink(State& state);

}  // namespace allstop::agent
