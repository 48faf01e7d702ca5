// What an admin can do about the fallback. A request that fails has changed nothing.
#pragma once

#include <string>
#include <vector>

#include "allstop/v1/node_service.pb.h"
#include "head/core/state.h"

namespace allstop::head {

absl::StatusOr<NodeSet*> HoldNodeSet(State& state, const std::string& actor,
                                     const v1::HoldNodeSetRequest& request);

struct Fenced {
  std::vector<std::string> nodes;
  v1::FallbackPolicy::Action action;
};

absl::StatusOr<Fenced> FenceNodeSet(State& state, const std::string& actor,
                                    const v1::FenceNodeSetRequest& request);

absl::Status ConfirmNodeOff(State& state, const std::string& actor,
                            const v1::ConfirmNodeOffRequest& request);

// Returns the sets that were waiting.
absl::StatusOr<std::vector<std::string>> ResumeFencing(State& state, const std::string& actor,
                                                       const v1::ResumeFencingRequest& request);

// Lets the node's agent leave another head's store for this one.
void TakeOver(State& state, Node& node);

absl::Status TakeOverNodes(State& state, const std::string& actor,
                           const v1::TakeOverNodesRequest& request);

}  // namespace allstop::head
