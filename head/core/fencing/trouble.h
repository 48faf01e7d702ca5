// Which nodes the fallback has reason to power off. These judgements change nothing.
#pragma once

#include <string>
#include <vector>

#include "head/core/jobs/state.h"
#include "head/core/shared/state.h"

namespace allstop::head {

// In rising order.
enum class Trouble {
  kNone,
  // A check of something that the job was seen to hold failed to run, or the node is shutting down
  // with a part that may hold it. That never takes other nodes along.
  kUnchecked,
  // The agent has missed a deadline, or something has outlived the kill.
  kFailed,
};

// Only what a power-off would end counts as trouble.
Trouble TroubleOf(const Node& node, const Part& part);
Trouble TroubleOf(const JobState& state, const Node& node);

inline constexpr int kMostReboots = 3;

// The fallback has rebooted the node as often as it will, and leaves it to an admin.
bool IsPastRebooting(const NodeSet& set, const Node& node);

// A node that would lose a job or power itself off for want of a head, if only the nodes in `going`
// were powered off. Null if there is none, or if the head does not run on one of them.
const Node* FindDependantOfHead(const JobState& state, const NodeSet& set,
                                const std::vector<std::string>& going);

// The node's trouble calls for fencing it alone, but the head would go with it, and so others too.
bool IsSparedForHead(const JobState& state, const NodeSet& set, const Node& node);

// What is going on in a set as a whole. It takes a look at every node, so ask once.
struct SetOutlook {
  // A node has an active fence.
  bool fencing = false;
  // Every node will get one, unless the cause goes away first.
  bool doomed = false;
};

SetOutlook OutlookOf(const JobState& state, const NodeSet& set);

bool IsFencePending(const JobState& state, const Node& node, const SetOutlook& outlook);

// The same, but only if the fence is worth waiting for, since it can end in evidence.
bool AwaitsFence(const JobState& state, const Node& node, const SetOutlook& outlook);

bool IsReusable(const JobState& state, const Node& node, const SetOutlook& outlook);

}  // namespace allstop::head
