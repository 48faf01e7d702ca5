// What the head tells agents about jobs. Nothing is queued for a node without a stream: the welcome
// on its next stream says it all again.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "allstop/internal/v1/link.pb.h"
#include "allstop/internal/v1/part.pb.h"
#include "common/base/protos.h"
#include "head/core/jobs/state.h"
#include "head/core/shared/state.h"

namespace allstop::head {

// Whether the job, or this part of it, has been stopped before its time.
inline bool IsCancelled(const Job& job, const Part& part) {
  return job.record->job().has_cancel_policy() || part.status().has_lost();
}

// The cancel that applies to a part, if any. Remote commands get one at their job's natural end
// too.
std::optional<wire::Cancel> CancelFor(const Job& job, const Part& part);

// Unset while there is nothing to say: the job has no command yet, or is not stored yet.
std::optional<wire::PartOrder> OrderFor(const JobState& state, const Job& job, const Part& part);

void SendOrder(JobState& state, const Job& job, const Part& part);

// For a part that belongs to no unfinished job. `why` completes "it is a part".
void OrderLeftoverStopped(JobState& state, const Node& node, const std::string& job_id,
                          const std::string& why);

wire::JobHeader HeaderOf(const Job& job);

// Tells every open part of a header that has grown.
void SendHeaders(JobState& state, const Job& job);

// The nodes whose agents could call the job gone without the head, unless they have stored what the
// head last sent them of it.
std::vector<std::string> WitnessesOf(const JobState& state, const Job& job);

// Adds an order for each open part on the node, and sends the welcome.
void SendWelcome(JobState& state, const Node& node, wire::Welcome welcome);

// Notes what only the head knows to be unfinished, so that agents do not call it gone without it.
void NoteJobsBeyondAgents(JobState& state);

}  // namespace allstop::head
