#pragma once

#include "allstop/internal/v1/head_store.pb.h"
#include "allstop/v1/resource.pb.h"
#include "head/core/types/kubernetes.h"
#include "head/kubernetes/kubectl.h"

namespace allstop::head {

// With a uid, it sees only that workload and its pods. Without, all that have the name. It also
// finds out which pods have vanished since the look that gave `known`, or for a first look, as far
// back as the API server remembers. That takes a second, so an `urgent` look that finds something
// to delete leaves it to the next.
absl::StatusOr<WorkloadSnapshot> LookAtWorkload(const Kubectl& cluster,
                                                const v1::KubernetesJob& target,
                                                const wire::PodsSeen& known = {},
                                                bool urgent = false);

}  // namespace allstop::head
