// Reads the JSON that kubectl prints.
#pragma once

#include <string>
#include <vector>

#include "head/core/types/kubernetes.h"

namespace allstop::head {

// The resource version of a list of pods.
absl::StatusOr<std::string> ReadListVersion(const std::string& list);

struct PodHistory {
  // Each as it was when its record went.
  std::vector<JobSnapshot::Pod> deleted;
  // That of the last event. Empty if there was none.
  std::string version;
  // The API server no longer has the events that were asked for.
  bool expired = false;
};

// From a watch of pods, which may have been cut off in the middle of an event.
absl::StatusOr<PodHistory> ReadPodHistory(const std::string& events);

// When the token or the certificate of a kubeconfig expires, or else InfiniteFuture.
absl::Time ReadCredentialExpiry(const std::string& kubeconfig);

}  // namespace allstop::head
