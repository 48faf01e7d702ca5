// Whether nodes can take a job.
#pragma once

#include <string>
#include <vector>

#include "common/base/status.h"
#include "head/core/jobs/state.h"
#include "head/core/shared/state.h"

namespace allstop::head {

// Something that is stuck on the node may hold it.
bool IsQuarantined(const JobState& state, const Node& node);

// Whether any node of the set has a fence. It looks at every node, so ask once.
bool IsBeingFenced(const JobState& state, const NodeSet& set);

// What the node's agent says of its failing store.
std::string StoreProblem(const Node& node);

// A drain keeps new work off a node, but not what lets Allstop end the work that is there: an
// adoption, or a part for the remote commands of a job that runs.
enum class Work { kNew, kExisting };

// The message of a failure is meant to follow the node's name.
absl::Status CheckTakeJob(const JobState& state, const NodeSet& set, const Node& node,
                          bool set_is_being_fenced, Work work = Work::kNew);

// Fails, naming the nodes, unless all of them can take a job.
absl::Status CheckTakeJobs(const JobState& state, const NodeSet& set,
                           const std::vector<std::string>& nodes, Work work = Work::kNew);

}  // namespace allstop::head
