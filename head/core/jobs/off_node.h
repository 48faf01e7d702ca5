// What a job has on none of its nodes: Kubernetes workloads, and what a lost node has left behind.
#pragma once

#include <string>

#include "allstop/internal/v1/part.pb.h"
#include "allstop/v1/resource.pb.h"
#include "common/base/protos.h"
#include "head/core/jobs/state.h"
#include "head/core/shared/state.h"

namespace allstop::head {

// Replaces the part's one check, and forgets its survivors.
void SetCheck(v1::OffNodePart& part, v1::Check::Result result, const std::string& detail);

// Stores a new version of one of the job's off-node parts, and ends the job if that was the last.
void UpdateOffNodePart(JobState& state, Job& job, int index, const v1::OffNodePart& next);

// Gives the job an off-node part for each resource that the head drives, unless it has one or the
// config file forbids it. Returns the new ones.
Repeated<v1::Resource> AddHeadResources(JobState& state, Job& job,
                                        const Repeated<v1::Resource>& resources,
                                        bool from_agent = false);

// The part is about to count as gone with its node. What it holds beyond the node does not.
// Returns whether it holds any such thing.
bool LeaveBehind(JobState& state, Job& job, const Part& part);

// The node is gone, and with it whoever was checking what it had left behind before.
void ForgetChecks(JobState& state, const Node& node);

// A report from an agent that has come back after its part counted as gone.
void OnLateReport(JobState& state, Job& job, const Node& node, const wire::PartReport& report);

}  // namespace allstop::head
