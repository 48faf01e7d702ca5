// What head, agent and CLI agree on about ListHolders.
#pragma once

#include <set>
#include <string>

#include "allstop/v1/node_service.pb.h"
#include "common/model/host_range.h"
#include "common/model/resources.h"

namespace allstop {

// How long an agent looks. A driver without persistence mode takes a second or so for each GPU.
inline constexpr absl::Duration kHolderSearchTime = absl::Seconds(20);

// Checks all but the paging, and returns the nodes that the request names.
inline absl::StatusOr<std::set<std::string>> CheckHolderRequest(
    const v1::ListHoldersRequest& request) {
  if (request.device_paths_size() > kMostResources) {
    return Invalid("there are more than ", kMostResources, " devices");
  }
  for (const std::string& path : request.device_paths()) {
    v1::Resource resource;
    resource.mutable_device_claim()->set_path(path);
    RETURN_IF_ERROR(CheckResource(resource));
  }
  if (request.nodes().empty()) return std::set<std::string>();
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ExpandHosts(request.nodes()));
  return std::set<std::string>(names.begin(), names.end());
}

}  // namespace allstop
