// A person's word that what cannot be checked is gone.
#pragma once

#include <string>

#include "allstop/v1/job_service.pb.h"
#include "common/base/status.h"
#include "head/core/jobs/state.h"
#include "head/core/shared/state.h"
#include "head/core/types/requests.h"

namespace allstop::head {

// A request that fails has changed nothing.
absl::Status ConfirmGone(JobState& state, const std::string& actor,
                         const v1::ConfirmGoneRequest& request, Reach reach);

// For each tick. Tells agents to let go of their leftovers, for as long as they hold them: those
// that somebody has vouched for, and those that are beyond checking once their job has ended.
void RepeatAttestations(JobState& state);

}  // namespace allstop::head
