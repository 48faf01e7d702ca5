// Giving resources to a job. A function that fails has changed nothing.
#pragma once

#include <string>
#include <vector>

#include "allstop/v1/job_service.pb.h"
#include "head/core/state.h"

namespace allstop::head {

// Checks the resources of a command, and returns its Kubernetes Jobs with their clusters filled in.
absl::StatusOr<Repeated<v1::Resource>> CheckCommandResources(const State& state,
                                                             const std::string& job_id,
                                                             const v1::Command& command);

struct AttachPlan {
  // With their clusters filled in. Each has to be looked for, and pinned.
  std::vector<v1::KubernetesJob> kubernetes_jobs;
  // The other resources, and the nodes whose keepers get them.
  Repeated<v1::Resource> for_parts;
  std::vector<std::string> nodes;
};

absl::StatusOr<AttachPlan> PlanAttach(const State& state,
                                      const v1::AttachResourcesRequest& request);

// Fills in the uid of what a look has found. Fails unless it is exactly one Job, or what one left.
absl::StatusOr<v1::KubernetesJob> Pin(const State& state, const std::string& job_id,
                                      v1::KubernetesJob target, const JobSnapshot& seen);

// Does the head's own share of the request, and makes the job if need be.
absl::StatusOr<const Job*> AttachPinned(State& state, const std::string& actor,
                                        const v1::AttachResourcesRequest& request,
                                        const std::vector<v1::KubernetesJob>& pinned);

// For the record, once the keepers of `nodes` have the resources.
void NoteAttached(State& state, const Job& job, const std::string& actor,
                  const Repeated<v1::Resource>& resources, const std::vector<std::string>& nodes);

}  // namespace allstop::head
