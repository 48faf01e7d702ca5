// The life of a job once it exists: causes to end, evidence, and the final state. A job becomes
// final in one place, when the last of its parts has evidence.
#pragma once

#include <string>

#include "head/core/records.h"
#include "head/core/state.h"

namespace allstop::head {

// Adds a job, whose parts the caller attaches, and arms its set.
Job& AddJob(State& state, NodeSet& set, const std::string& id, const wire::JobHeader& header);

// Adds a part to its job and its node, without storing it.
Part& AttachPart(State& state, Job& job, const wire::PartRecord& record);

// Adds and stores a new part.
Part& AddPart(State& state, Job& job, const std::string& node,
              const wire::Incarnation* incarnation);

// Orders the ladder on every part. The first cause stays, and a repeat can only shorten the grace.
// Returns whether anything changed.
bool StopJob(State& state, Job& job, const v1::Cause& cause, const v1::StopPolicy& overrides);

// Sets the deadline of a part that has a cancel, as if its agent had just begun the ladder.
void TimeLadderFromNow(const State& state, const Job& job, Part& part);

// Stops every job on the node, or only its part there if the job goes on without lost nodes.
void LoseNode(State& state, Node& node, const v1::Cause& cause);

// Gives every part on the node the outcome FENCED or ATTESTED.
void DeclareNodeGone(State& state, Node& node, v1::Part::Outcome outcome, const v1::Cause& cause,
                     const std::string& evidence);

// Gives a STUCK part the outcome ATTESTED.
void DeclareAttested(State& state, Job& job, Part& part);

// Gives the job its cause and its final state, if it is time.
void Review(State& state, Job& job);

void AddJobEvent(State& state, const Job& job, EventFields fields);
void AddCauseEvent(State& state, const Job& job, v1::Event::Kind kind, const v1::Cause& cause);

void OnPartReport(State& state, Node& node, const wire::PartReport& report);

}  // namespace allstop::head
