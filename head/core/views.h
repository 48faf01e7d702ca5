// The state as the API shows it.
#pragma once

#include <string>
#include <vector>

#include "allstop/v1/node_service.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "head/core/jobs/job.h"
#include "head/core/shared/state.h"
#include "head/core/state.h"
#include "head/core/types/requests.h"

namespace allstop::head {

// The outcome that a part is shown with. It adds what the head knows of the agent's deadlines.
v1::Part::Outcome OutcomeOf(const Part& part);

v1::Job ViewJob(const State& state, const Job& job);
v1::NodeSet ViewSet(const State& state, const NodeSet& set);
Repeated<v1::Node> ViewNodes(const State& state, const std::vector<std::string>& names);
NodeStatus StatusOf(const State& state, const Node& node);

// IsFinalOrStalled(ViewJob(...)), but cheap while the answer is no.
bool IsFinalOrStalled(const State& state, const Job& job);

absl::StatusOr<v1::ListNodeSetsResponse> ListNodeSets(const State& state,
                                                      const v1::ListNodeSetsRequest& request);

absl::StatusOr<v1::ListNodesResponse> ListNodes(const State& state,
                                                const v1::ListNodesRequest& request);

}  // namespace allstop::head
