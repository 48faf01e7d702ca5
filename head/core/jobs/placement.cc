#include "head/core/jobs/placement.h"

#include <algorithm>

#include "common/base/printable.h"
#include "common/model/host_range.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "head/core/shared/blind_spots.h"
#include "head/core/shared/drains.h"
#include "head/core/shared/nodes.h"

namespace allstop::head {

bool IsQuarantined(const JobState& state, const Node& node) {
  return std::ranges::any_of(node.leftovers,
                             [](const auto& leftover) { return leftover.second.holds_node; }) ||
         std::ranges::any_of(node.open_jobs, [&](const std::string& id) {
           const v1::Part& part = PartOn(state, node, id).status();
           return MayHoldNode(part.outcome(), part.receipt());
         });
}

bool IsBeingFenced(const JobState& state, const NodeSet& set) {
  return FencesWholeSet(set.policy()) &&
         std::ranges::any_of(set.nodes, [&](const std::string& name) {
           return HasActiveFence(set, state.nodes.at(name));
         });
}

std::string StoreProblem(const Node& node) {
  constexpr size_t kLongest = 200;
  return "the agent cannot record jobs: " +
         Printable(node.heartbeat.store_error().substr(0, kLongest));
}

absl::Status CheckTakeJob(const JobState& state, const NodeSet& set, const Node& node,
                          bool set_is_being_fenced, Work work) {
  if (node.record->has_drain() && work == Work::kNew) {
    return WithReason(Refused(DescribeDrain(node)), reason::kNodeDrained);
  }
  const bool with_its_set = set_is_being_fenced && FencesWholeSet(set.policy());
  if (with_its_set || node.record->has_fence()) {
    return WithReason(Refused(with_its_set ? "the set" : "it", " is being fenced"),
                      reason::kNodeFencing);
  }
  if (node.link == 0 || IsSilent(state, set, node)) {
    return WithReason(Refused("no agent is connected"), reason::kNodeNotConnected);
  }
  if (HasUnreadParts(node)) {
    return WithReason(Refused("the head has yet to look up the jobs that the agent has told of"),
                      reason::kNodeNotConnected);
  }
  if (node.heartbeat.preempted()) {
    return WithReason(Refused("the cloud has announced a preemption"), reason::kNodeFencing);
  }
  if (node.record->shutting_down()) {
    return WithReason(Refused("it is shutting down"), reason::kNodeFencing);
  }
  if (IsQuarantined(state, node)) {
    return WithReason(Refused("quarantined until what is stuck there is gone"),
                      reason::kNodeQuarantined);
  }
  if (!node.heartbeat.store_error().empty()) {
    return WithReason(Refused(StoreProblem(node)), reason::kNodeQuarantined);
  }
  return absl::OkStatus();
}

absl::Status CheckTakeJobs(const JobState& state, const NodeSet& set,
                           const std::vector<std::string>& nodes, Work work) {
  const bool being_fenced = IsBeingFenced(state, set);
  absl::Status first;
  std::vector<std::string> alike;
  for (const std::string& name : nodes) {
    const absl::Status status = CheckTakeJob(state, set, state.nodes.at(name), being_fenced, work);
    first.Update(status);
    if (!status.ok() && status == first) alike.push_back(name);
  }
  return Annotate(first, absl::StrCat(FormatHosts(alike), " cannot take a job"));
}

}  // namespace allstop::head
