// Resources as people write them, and what can be said of one without touching it. All of it comes
// from the table in resource_kinds.h.
#pragma once

#include <string>
#include <vector>

#include "allstop/v1/resource.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/model/resource_kinds.h"

namespace allstop {

// Reads a resource such as "docker:web" or "gpu:0,1".
absl::StatusOr<v1::Resource> ParseResource(absl::string_view text);

// The inverse of ParseResource, where that has one, but without a uid. It names the resource in
// receipts.
std::string ShowResource(const v1::Resource& resource);

// What passes is safe as a program's argument.
absl::Status CheckResource(const v1::Resource& resource);
absl::Status CheckResources(const Repeated<v1::Resource>& resources);

ResourceTraits TraitsOf(const v1::Resource& resource);

inline bool IsOffNode(const v1::Resource& resource) { return TraitsOf(resource).off_node; }

inline bool IsClaim(const v1::Resource& resource) {
  return TraitsOf(resource).role == ResourceTraits::Role::kClaim;
}

inline bool IsDrivenByHead(const v1::Resource& resource) {
  return TraitsOf(resource).role == ResourceTraits::Role::kDrivenByHead;
}

// The programs that get a shim on a job's PATH, and the kind that has one of them, or else null.
std::vector<std::string> ShimmedPrograms();
const ResourceKind* KindWithShim(absl::string_view program);

// These two take a JobSpec's `no_follow`.
absl::Status CheckNoFollow(const Repeated<std::string>& names);
bool IsFollowed(const ResourceKind& kind, const Repeated<std::string>& no_follow);

// Of two resources with the same role, the one with the lower rank is checked first.
int CheckRank(const v1::Resource& resource);

// The resource without the fields that a helper's first look has filled in.
v1::Resource AsWritten(v1::Resource resource);

}  // namespace allstop
