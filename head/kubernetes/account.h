// What `doctor` says of the head's account in a cluster.
#pragma once

#include "common/base/status.h"
#include "common/base/time.h"
#include "head/kubernetes/kubectl.h"

namespace allstop::head {

struct ClusterAccount {
  // Fails unless the API server answers, and grants all that Jobs need.
  absl::Status for_jobs;
  // Names the manifest's other rights that are missing, for the types that the cluster has.
  absl::Status for_workloads;
  // When the kubeconfig's token or certificate expires. InfiniteFuture if it does not, or not say.
  absl::Time expiry;
};

ClusterAccount InspectAccount(const Kubectl& cluster);

}  // namespace allstop::head
