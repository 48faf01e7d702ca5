// An admin's wish to keep new jobs off nodes.
#pragma once

#include <string>
#include <vector>

#include "allstop/v1/node_service.pb.h"
#include "common/base/status.h"
#include "head/core/shared/state.h"

namespace allstop::head {

// Both return the nodes that the request names.
absl::StatusOr<std::vector<std::string>> DrainNodes(SharedState& state, const std::string& actor,
                                                    const v1::DrainNodesRequest& request);
absl::StatusOr<std::vector<std::string>> ResumeNodes(SharedState& state, const std::string& actor,
                                                     const v1::ResumeNodesRequest& request);

// "drained by admin: bad fan", for a node that is drained.
std::string DescribeDrain(const Node& node);

}  // namespace allstop::head
