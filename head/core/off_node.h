// What a job holds on none of its nodes, and an admin's word on what cannot be checked.
#pragma once

#include <string>

#include "allstop/v1/job_service.pb.h"
#include "head/core/jobs.h"
#include "head/core/state.h"

namespace allstop::head {

// Replaces the part's one check, and forgets its survivors.
void SetCheck(v1::OffNodePart& part, v1::Check::Result result, const std::string& detail);

// Stores a new version of one of the job's off-node parts, and ends the job if that was the last.
void UpdateOffNodePart(State& state, Job& job, int index, const v1::OffNodePart& next);

// The part is about to count as gone with its node. What it holds beyond the node does not.
// Returns whether it holds any such thing.
bool LeaveBehind(State& state, Job& job, const Part& part);

// The node is gone, and with it whoever was checking what it had left behind before.
void ForgetChecks(State& state, const Node& node);

// A report from an agent that has come back after its part counted as gone.
void OnLateReport(State& state, Job& job, const Node& node, const wire::PartReport& report);

// A request that fails has changed nothing.
absl::StatusOr<const Job*> ConfirmGone(State& state, const std::string& actor,
                                       const v1::ConfirmGoneRequest& request, Reach reach);

// For each tick. Tells agents of attestations for as long as they hold the parts.
void RepeatAttestations(State& state);

}  // namespace allstop::head
