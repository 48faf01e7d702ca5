#pragma once

#include <cstdint>

#include "allstop/v1/resource.pb.h"
#include "head/core/types/kubernetes.h"
#include "head/kubernetes/kubectl.h"

namespace allstop::head {

// Deletes what was seen, and nothing that has taken its name since. It does not wait.
absl::Status DeleteWorkload(const Kubectl& cluster, const v1::KubernetesJob& target,
                            const WorkloadSnapshot& seen, int64_t grace_seconds);

}  // namespace allstop::head
