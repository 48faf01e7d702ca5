// Giving resources to a job. A function that fails has changed nothing.
#pragma once

#include <string>
#include <vector>

#include "allstop/v1/job_service.pb.h"
#include "allstop/v1/resource.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "head/core/jobs/state.h"
#include "head/core/types/kubernetes.h"
#include "head/core/types/requests.h"

namespace allstop::head {

// Checks the resources of a command, and returns its workloads with their clusters filled in.
absl::StatusOr<Repeated<v1::Resource>> CheckCommandResources(const JobState& state,
                                                             const std::string& job_id,
                                                             const v1::Command& command);

absl::StatusOr<AttachPlan> PlanAttach(const JobState& state,
                                      const v1::AttachResourcesRequest& request);

// Fills in the uid of what a look has found. Fails unless it is one workload, or what one left.
absl::StatusOr<v1::KubernetesJob> Pin(const JobState& state, const std::string& job_id,
                                      v1::KubernetesJob target, const WorkloadSnapshot& seen);

// Does the head's own share of the request, and makes the job if need be.
absl::Status AttachPinned(JobState& state, const std::string& actor,
                          const v1::AttachResourcesRequest& request,
                          const std::vector<PinnedJob>& pinned);

// For the record, once the keepers of `nodes` have the resources.
void NoteAttached(JobState& state, Job& job, const std::string& actor,
                  const Repeated<v1::Resource>& resources, const std::vector<std::string>& nodes);

}  // namespace allstop::head
