// The life of a job once it exists: its parts, its causes to end, and its final state. A job
// becomes final only in Review, when the last of its parts has evidence.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "allstop/internal/v1/head_store.pb.h"
#include "allstop/internal/v1/part.pb.h"
#include "allstop/v1/event_service.pb.h"
#include "common/base/protos.h"
#include "head/core/jobs/state.h"
#include "head/core/shared/state.h"
#include "head/core/types/event_log.h"

namespace allstop::head {

// A job of `allstop exec` waits this long for its other nodes.
inline constexpr int kLeasesToWait = 10;

// Adds a job without parts, and arms its set. A job without nodes has no set.
Job& AddJob(JobState& state, NodeSet* set, const std::string& id, const wire::JobHeader& header);

// Adds a part to its job and its node, as it was loaded.
Part& AttachPart(JobState& state, Job& job, const wire::PartRecord& record);

// Adds and stores a new part.
Part& AddPart(JobState& state, Job& job, const std::string& node,
              const wire::Incarnation* incarnation);

// Likewise for a job that lacks nodes, whose list of them grows too.
Part& Grow(JobState& state, Job& job, const std::string& node,
           const wire::Incarnation* incarnation);

// Every change to a part's status goes through here, so that the job's counts stay right.
void ChangePart(JobState& state, Job& job, Part& part,
                const std::function<void(v1::Part&)>& change);

// Orders the ladder on every part. The first cause stays, and a repeat can only shorten the grace.
// Returns whether anything changed.
bool StopJob(JobState& state, Job& job, const v1::Cause& cause, const v1::StopPolicy& overrides);

// Sends the part its order, and starts the deadlines of one that is cancelled.
void OrderStop(JobState& state, const Job& job, Part& part);

// Applies a cause that concerns the part's node: it stops the job, or only this part.
void LosePart(JobState& state, Job& job, Part& part, const v1::Cause& cause,
              const v1::StopPolicy& overrides = {});

// Sets the deadline of a part that has a cancel, as if its agent had just begun the ladder.
void TimeLadderFromNow(const JobState& state, const Job& job, Part& part);

// The nodes that may have a part of which this store has never heard, as after a restore. The job
// does not end while there are any.
std::vector<const Node*> NodesThatMayHaveUnknownParts(const JobState& state, const Job& job);

// Gives the job its cause and its final state, if it is time.
void Review(JobState& state, Job& job);

// For one actor and one job. Later cancels take effect, but leave no event.
inline constexpr int kMostCancelEvents = 10;

void AddJobEvent(JobState& state, Job& job, EventFields fields);

void AddCauseEvent(JobState& state, Job& job, v1::Event::Kind kind, const v1::Cause& cause);

}  // namespace allstop::head
