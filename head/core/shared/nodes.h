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

// The agent has neither rebooted nor lost its state in between.
inline bool SameLife(const wire::Incarnation& a, const wire::Incarnation& b) {
  return a.boot_id() == b.boot_id() && a.state_id() == b.state_id();
}

// How long a stream counts as live after a message.
absl::Duration LiveWindow(const NodeSet& set);

// The node's stream is open, and its heartbeats arrive.
bool IsLive(const SharedState& state, const Node& node);

// The node's lease has run out, by the head's count.
bool IsSilent(const SharedState& state, const NodeSet& set, const Node& node);

}  // namespace allstop::head
