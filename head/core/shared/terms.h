// A set's terms are its policy and any hold. Their version tells which agents have heard of a
// change.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "allstop/v1/node_service.pb.h"
#include "common/base/status.h"
#include "head/core/shared/state.h"

namespace allstop::head {

// Gives the terms a new version, and sends them to the set's nodes.
void AnnounceTerms(SharedState& state, NodeSet& set);

absl::StatusOr<NodeSet*> HoldNodeSet(SharedState& state, const std::string& actor,
                                     const v1::HoldNodeSetRequest& request);

// The node is not off, and its agent has terms older than `version`.
bool IsBehind(const Node& node, int64_t version);

// The nodes of the set of which that holds.
std::vector<std::string> NodesBehind(const SharedState& state, const std::string& set_name,
                                     int64_t version);

// Takes up the holds of sets that have just been loaded.
void ResumeHolds(SharedState& state);

// Only the wall clock tells how much of a stored hold was used up before the head's start, and it
// is most often wrong just after a boot. So each tick lengthens the hold if the clock has been set
// back since.
void CorrectHold(SharedState& state, NodeSet& set);

}  // namespace allstop::head
