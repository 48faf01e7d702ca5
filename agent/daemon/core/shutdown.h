// An orderly shutdown of the node. The agent ends every part and tells the head, so that the node's
// silence afterwards is no failure.
#pragma once

#include "agent/daemon/core/state.h"

namespace allstop::agent {

void BeginShutdown(State& state);

// For each round, before the link sends what is due. Returns whether the agent is done.
bool AdvanceShutdown(State& state);

}  // namespace allstop::agent
