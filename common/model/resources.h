// Resources as people write them, and what can be said of one without touching it.
#pragma once

#include <string>

#include "allstop/v1/resource.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/base/time.h"

namespace allstop {

inline constexpr int kMostResources = 64;

// Reads "docker:NAME", "podman:label=KEY=VALUE", "slurm-step:JOB.STEP", "gpu:0,1", "device:PATH" or
// "k8s-job:[CLUSTER/]NAMESPACE/NAME[@UID]".
absl::StatusOr<v1::Resource> ParseResource(absl::string_view text);

// The inverse of ParseResource, where that has one, but without a uid. It names the resource in
// receipts.
std::string ShowResource(const v1::Resource& resource);

// What passes is safe as a program's argument.
absl::Status CheckResource(const v1::Resource& resource);
absl::Status CheckResources(const Repeated<v1::Resource>& resources);

// Whether the resource may outlast a power-off of its node.
bool IsOffNode(const v1::Resource& resource);

// Whether it is only looked at, and never stopped.
inline bool IsClaim(const v1::Resource& resource) {
  return resource.has_gpu_claim() || resource.has_device_claim();
}

absl::Duration TimeoutOf(const v1::Hooks& hooks);

}  // namespace allstop
