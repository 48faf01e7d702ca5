// Listing jobs, from memory and from the history. Core has the contract of these.
#pragma once

#include <optional>

#include "allstop/v1/job_service.pb.h"
#include "common/base/status.h"
#include "common/model/records.h"
#include "head/core/jobs/state.h"

namespace allstop::head {

absl::StatusOr<std::optional<Query>> PlanListJobs(const JobState& state,
                                                  const v1::ListJobsRequest& request);
absl::StatusOr<v1::ListJobsResponse> ListJobs(const JobState& state,
                                              const v1::ListJobsRequest& request,
                                              const Page& history);

}  // namespace allstop::head
