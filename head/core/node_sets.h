// The requests that define node sets. One that fails has changed nothing.
#pragma once

#include <string>

#include "allstop/v1/access_service.pb.h"
#include "allstop/v1/node_service.pb.h"
#include "common/base/status.h"
#include "head/core/shared/state.h"
#include "head/core/state.h"
#include "head/core/types/requests.h"

namespace allstop::head {

absl::StatusOr<NodeSet*> CreateNodeSet(State& state, const std::string& actor,
                                       const v1::CreateNodeSetRequest& request);
absl::StatusOr<NodeSet*> UpdateNodeSet(State& state, const std::string& actor,
                                       const v1::UpdateNodeSetRequest& request);
absl::StatusOr<NodeSet*> AddNodes(State& state, const std::string& actor,
                                  const v1::AddNodesRequest& request);
absl::StatusOr<NodeSet*> RemoveNodes(State& state, const std::string& actor,
                                     const v1::RemoveNodesRequest& request);
absl::Status DeleteNodeSet(State& state, const std::string& actor,
                           const v1::DeleteNodeSetRequest& request);

// Puts a node that is enrolling into its set, unless it is there as that instance.
absl::Status SeatNode(State& state, const v1::EnrollRequest& request, const Enrollment& plan);

// Checks a loaded state against the settings, which may have changed since it was stored.
absl::Status CheckSettings(const State& state);

}  // namespace allstop::head
