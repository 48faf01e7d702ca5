// What each node is told of the others in its set, so that they can relay cancels without the head.
#pragma once

#include "allstop/internal/v1/link.pb.h"
#include "common/base/protos.h"
#include "head/core/shared/state.h"

namespace allstop::head {

const wire::Roster& RosterFor(const SharedState& state, const NodeSet& set, const Node& node);

// A large set's roster takes the new address at its next review, since it is costly to make. Until
// then the node is at worst unreachable to its peers.
void NoteNewAddress(const SharedState& state, NodeSet& set);

// For each tick. It replaces the hubs that have fallen silent.
void ReviewRoster(const SharedState& state, NodeSet& set);

}  // namespace allstop::head
