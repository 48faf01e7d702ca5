// The types of object that a cluster serves.
#pragma once

#include <string>
#include <vector>

#include "common/base/status.h"
#include "head/kubernetes/kubectl.h"

namespace allstop::head {

inline constexpr char kJobKind[] = "Job.batch";
inline constexpr char kPodKind[] = "Pod.";

struct ApiType {
  static ApiType Jobs() { return {"jobs", "batch", "v1", kJobKind}; }
  static ApiType Pods() { return {"pods", "", "v1", kPodKind}; }

  // The path of its objects in a namespace.
  std::string PathIn(const std::string& space) const;

  std::string plural;
  std::string group;
  std::string version;
  // KIND.GROUP, which is the same in all versions.
  std::string kind;
  std::vector<std::string> short_names;
  bool namespaced = true;
};

struct ApiTypes {
  // Finds a type of workload by any name that kubectl takes for it.
  absl::StatusOr<ApiType> Named(const std::string& name) const;
  // Null if the cluster has no such kind.
  absl::StatusOr<const ApiType*> OfKind(const std::string& kind) const;

  std::vector<ApiType> all;
  // Why some may be missing, as when the server behind one group is down.
  absl::Status incomplete;
};

absl::StatusOr<ApiTypes> DiscoverTypes(const Kubectl& cluster);

}  // namespace allstop::head
