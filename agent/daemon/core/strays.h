// The agent's share in dealing with strays. It knows which of the node's parts is the last, and it
// tells the head which strays there are.
#pragma once

#include "agent/daemon/core/state.h"
#include "allstop/internal/v1/devices.pb.h"

namespace allstop::agent {

// For a part that has a keeper.
wire::KeeperOrder::Turn TurnOf(const State& state, const Part& part);

// A part has been verified although it has left suspects. They stay so while searches find them.
void NoteSuspectsLeft(State& state, const Part& part);

// The result of a search for the node's strays.
void OnStrays(State& state, const wire::HolderListing& listing);

}  // namespace allstop::agent
