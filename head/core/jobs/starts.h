// The requests that create and start jobs. One that fails has changed nothing, except as
// attempts.h says.
#pragma once

#include <cstddef>
#include <string>

#include "allstop/v1/job_service.pb.h"
#include "common/base/status.h"
#include "head/core/jobs/state.h"
#include "head/core/types/requests.h"

namespace allstop::head {

// Whether the owner may have the job `id` at that weight, beside its other unfinished jobs.
absl::Status CheckAllowance(const JobState& state, const std::string& owner, const std::string& id,
                            size_t weight, Reach reach);

// `admission` is set if a node asks, for `exec` or for an adoption.
absl::StatusOr<const Job*> CreateJob(JobState& state, const std::string& actor,
                                     const v1::CreateJobRequest& request, Reach reach,
                                     const wire::AdmissionRequest* admission = nullptr);

// Fails where an adoption's CreateJob would. Returns the job if the request is a repeat, and
// otherwise null.
absl::StatusOr<const Job*> PreviewAdoption(JobState& state, const v1::CreateJobRequest& request);

absl::StatusOr<const Job*> RunJob(JobState& state, const std::string& actor,
                                  const v1::RunJobRequest& request, Reach reach);

}  // namespace allstop::head
