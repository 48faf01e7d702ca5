// Starting and cancelling parts. A job id that has a record never starts again.
#pragma once

#include <string>

#include "agent/daemon/core/state.h"

namespace allstop::agent {

// For a job that is known to have no record.
Part& AddPart(State& state, const std::string& job_id);

// Launches a pending part, if it is time.
void TryStart(State& state, Part& part);

// The part could not start, and nothing of it did.
void FailStart(State& state, Part& part, const std::string& error);
v1::Receipt FailedStart(const std::string& error);

// For a part whose end is known without a keeper.
void DeclareGone(State& state, Part& part, const std::string& resource,
                 const std::string& evidence);
void DeclareNeverStarted(State& state, Part& part);

// A cancel whose cause lies with this node.
wire::Cancel AboutThisNode(const State& state, v1::Cause::Kind kind, const std::string& reason);
wire::Cancel HeadLost(const State& state);
wire::Cancel Rebooted(const State& state);

// Only notes the cancel in the record, and returns whether that has changed.
bool MergeCancel(State& state, Part& part, const wire::Cancel& cancel);

// Also stops the part.
void CancelPart(State& state, Part& part, const wire::Cancel& cancel);

// For a cancel that began on this node and ends the whole job.
void RelayUnlessTheHeadDoes(State& state, Part& part);

// For a node that is about to go away: stops every part, and so the jobs that need this node.
void LeaveAllJobs(State& state, const v1::Cause& cause, absl::Duration longest_grace);

}  // namespace allstop::agent
