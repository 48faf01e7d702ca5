// Of one owner's attempts with the same name, at most one is unfinished.
#pragma once

#include <string>

#include "allstop/v1/job.pb.h"
#include "common/base/status.h"
#include "head/core/jobs/state.h"

namespace allstop::head {

// For a job that is about to be created. Fails unless it is no attempt, or every other attempt is
// known to be gone. One with a lower number is cancelled, so that a repeat can succeed.
//
// If a node asks, through an `admission`, it cancels only what the account could end by itself: a
// job of the same set that runs as that account. It waits for any other.
absl::Status EndEarlierAttempts(JobState& state, const std::string& owner, const v1::JobSpec& spec,
                                const NodeSet& set, const wire::AdmissionRequest* admission);

}  // namespace allstop::head
