// What becomes of jobs when a node is lost, and when it is known to be gone.
#pragma once

#include <string>

#include "head/core/jobs/state.h"
#include "head/core/shared/state.h"

namespace allstop::head {

// Stops every job on the node, or only its part there if the job goes on without lost nodes.
void LoseNode(JobState& state, Node& node, const v1::Cause& cause);

// Takes the agent's word on whether its system is shutting down. If so, its jobs are lost.
void NoteShutdown(JobState& state, Node& node, bool shutting_down);

// Gives every part on the node the outcome FENCED or ATTESTED.
void DeclareNodeGone(JobState& state, Node& node, v1::Part::Outcome outcome, const v1::Cause& cause,
                     const std::string& evidence);

}  // namespace allstop::head
