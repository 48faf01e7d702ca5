#pragma once

#include <string>

#include "allstop/v1/job_service.pb.h"
#include "common/base/status.h"
#include "head/core/jobs/state.h"
#include "head/core/types/requests.h"

namespace allstop::head {

// The orders go out at once. The caller answers when the journal has settled.
absl::StatusOr<Cancelled> CancelJobs(JobState& state, const std::string& actor,
                                     const v1::CancelJobsRequest& request, Reach reach);

}  // namespace allstop::head
