// Judgements about nodes and sets that follow from the state, and change nothing.
#pragma once

#include <string>
#include <vector>

#include "head/core/state.h"

namespace allstop::head {

// How long a stream counts as live after a message.
absl::Duration LiveWindow(const NodeSet& set);

// The node's stream is open, and its heartbeats arrive.
bool IsLive(const State& state, const Node& node);

// The node's lease has run out, by the head's count.
bool IsSilent(const State& state, const NodeSet& set, const Node& node);

bool IsQuarantined(const State& state, const Node& node);

// The node may have jobs, or resources of a job, that this store has never heard of.
bool IsUnaccounted(const Node& node);

// Such resources may reach beyond the node, so its being off is no evidence.
bool NeedsAdminsWord(const State& state, const Node& node);

// In rising order.
enum class Trouble {
  kNone,
  // A check of something that the job was seen to hold failed to run. That never takes other nodes
  // along.
  kUnchecked,
  // The agent has missed a deadline, or something has outlived the kill.
  kFailed,
};

// What a power-off would not end is no trouble.
Trouble TroubleOf(const State& state, const Node& node);

// A node that would lose a job or power itself off for want of a head, if only the nodes in `going`
// were powered off. Null if there is none, or if the head does not run on one of them.
const Node* FindDependantOfHead(const State& state, const NodeSet& set,
                                const std::vector<std::string>& going);

// The node's trouble calls for fencing it alone, but the head would go with it, and so others too.
bool IsSparedForHead(const State& state, const NodeSet& set, const Node& node);

// What is going on in a set as a whole. It takes a look at every node, so ask once.
struct SetOutlook {
  // A node has a fence.
  bool fencing = false;
  // Every node will get one, unless the cause goes away first.
  bool doomed = false;
};

SetOutlook OutlookOf(const State& state, const NodeSet& set);

bool IsFencePending(const State& state, const Node& node, const SetOutlook& outlook);

bool IsReusable(const State& state, const Node& node, const SetOutlook& outlook);

// Fails, naming the nodes, unless all of them can take a job.
absl::Status CheckTakeJobs(const State& state, const NodeSet& set,
                           const std::vector<std::string>& nodes);

// Empty if all is well.
std::string ProblemOf(const State& state, const Node& node);

}  // namespace allstop::head
