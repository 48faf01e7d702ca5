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

// For each tick. Tells agents of attestations for as long as they hold the parts.
void RepeatAttestations(JobState& state);

// An agent that cannot check a part lists itself as unsearched until it is told that the job has
// ended. This tells it of those jobs that have.
void SettleUncheckable(JobState& state, Node& node);

}  // namespace allstop::head
