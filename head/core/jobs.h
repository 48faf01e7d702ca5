// The requests that create, start and cancel jobs. One that fails has changed nothing.
#pragma once

#include <string>
#include <vector>

#include "allstop/v1/job_service.pb.h"
#include "head/core/state.h"

namespace allstop::head {

// Whose jobs the caller may act on.
enum class Reach { kAnyJob, kOwnJobs };

absl::Status CheckReach(const Job& job, const std::string& actor, Reach reach);

// Whether the owner may have the job `id` at that weight, beside its other unfinished jobs.
absl::Status CheckAllowance(const State& state, const std::string& owner, const std::string& id,
                            size_t weight, Reach reach);

// Drops the long commands and labels of an owner's oldest finished jobs, once it has too many.
void TrimFinishedJobs(State& state);

absl::StatusOr<const Job*> CreateJob(State& state, const std::string& actor,
                                     const v1::CreateJobRequest& request,
                                     Reach reach = Reach::kAnyJob);

// Fails where CreateJob would. Returns the job if the request is a repeat, and otherwise null.
absl::StatusOr<const Job*> PreviewCreateJob(State& state, const v1::CreateJobRequest& request);

absl::StatusOr<const Job*> RunJob(State& state, const std::string& actor,
                                  const v1::RunJobRequest& request, Reach reach = Reach::kAnyJob);

struct Cancelled {
  std::vector<std::string> job_ids;
  std::vector<std::string> unknown_ids;
  std::vector<std::string> unsearched_nodes;
};

// The orders go out at once. The caller answers when the journal has settled.
absl::StatusOr<Cancelled> CancelJobs(State& state, const std::string& actor,
                                     const v1::CancelJobsRequest& request,
                                     Reach reach = Reach::kAnyJob);

// The job's parts are ordered to start once every change so far is stored.
const Job* HoldStart(State& state, Job& job);

absl::StatusOr<const Job*> FindJob(const State& state, const std::string& id);

// Fails while the store does. Only what stops things goes ahead regardless.
absl::Status CheckStoreWorks(const State& state);

}  // namespace allstop::head
