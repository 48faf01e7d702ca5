// Finding nodes and sets, and telling whether a node's agent answers.
#pragma once

#include <string>
#include <vector>

#include "allstop/internal/v1/part.pb.h"
#include "common/base/find.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/base/time.h"
#include "common/model/records.h"
#include "head/core/shared/state.h"

namespace allstop::head {

absl::Status LoadSetsAndNodes(SharedState& state, const Records& records);

inline NodeSet* SetOf(SharedState& state, const Node& node) {
  return Find(state.sets, node.record->node_set());
}

inline const NodeSet* SetOf(const SharedState& state, const Node& node) {
  return Find(state.sets, node.record->node_set());
}

// Adds the node, in no set, if it is new.
Node& NodeNamed(SharedState& state, const std::string& name);

// Fails unless there is a set of that name.
absl::Status CheckSetExists(const SharedState& state, const std::string& name);
absl::StatusOr<NodeSet*> FindSet(SharedState& state, const std::string& name);

// Expands `ranges`, all of whose nodes have to be in the set.
absl::StatusOr<std::vector<std::string>> MembersNamed(const NodeSet& set,
                                                      const Repeated<std::string>& ranges);

// Expands `ranges`, which have to name at least one node, and only nodes that are in a set.
absl::StatusOr<std::vector<std::string>> NodesInSets(const SharedState& state,
                                                     const Repeated<std::string>& ranges);

// Adds one event for each set that has some of the nodes.
void AddNodeEvents(SharedState& state, const std::vector<std::string>& names, EventFields fields);

// The agent has neither rebooted nor lost its state in between.
inline bool SameLife(const wire::Incarnation& a, const wire::Incarnation& b) {
  return a.boot_id() == b.boot_id() && a.state_id() == b.state_id();
}

// No provider answers for the node, so only its own agent can carry out a fence, and only a new
// boot or an admin can show that it has.
inline bool SwitchesItself(const NodeSet& set, const Node& node) {
  return set.record->provider().empty() || node.record->instance_unconfirmed();
}

// The node has a fence whose end the rest of its set can wait for. One that has been asked to
// reboot, or to power itself off, may not be heard of for hours.
bool HasActiveFence(const NodeSet& set, const Node& node);

// For a node that this head has never heard from, although its set was armed when the head started:
// a clause that gives the likely reason. Otherwise empty.
std::string SelfFenceHint(const NodeSet& set, const Node& node);

// How long a stream counts as live after a message.
absl::Duration LiveWindow(const NodeSet& set);

// The node's stream is open, and its heartbeats arrive.
bool IsLive(const SharedState& state, const Node& node);

// The node's lease has run out, by the head's count.
bool IsSilent(const SharedState& state, const NodeSet& set, const Node& node);

}  // namespace allstop::head
