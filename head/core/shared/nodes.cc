#include "head/core/shared/nodes.h"

#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/model/policy.h"

namespace allstop::head {

absl::Status LoadSetsAndNodes(SharedState& state, const Records& records) {
  RETURN_IF_ERROR(ForEachRecord<wire::NodeSetRecord>(records, kSetPrefix, [&](const auto& record) {
    return state.sets.try_emplace(record.name(), record).second;
  }));
  return ForEachRecord<wire::NodeRecord>(records, kNodePrefix, [&](const auto& record) {
    Node& node = state.nodes.try_emplace(record.name(), record).first->second;
    node.last_heard = state.now();
    NodeSet* set = SetOf(state, node);
    if (set != nullptr) set->nodes.insert(node.name());
    return set != nullptr;
  });
}

Node& NodeNamed(SharedState& state, const std::string& name) {
  if (Node* known = Find(state.nodes, name)) return *known;
  wire::NodeRecord record;
  record.set_name(name);
  return state.nodes.try_emplace(name, record).first->second;
}

absl::Status CheckSetExists(const SharedState& state, const std::string& name) {
  RETURN_IF_ERROR(CheckNodeSetName(name));
  if (state.sets.contains(name)) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat("no such node set: ", name));
}

absl::StatusOr<NodeSet*> FindSet(SharedState& state, const std::string& name) {
  RETURN_IF_ERROR(CheckSetExists(state, name));
  return &state.sets.at(name);
}

absl::StatusOr<std::vector<std::string>> MembersNamed(const NodeSet& set,
                                                      const Repeated<std::string>& ranges) {
  ASSIGN_OR_RETURN(std::vector<std::string> names, ExpandHosts(ranges));
  for (const std::string& name : names) {
    if (!set.nodes.contains(name)) {
      return absl::NotFoundError(absl::StrCat("the set ", set.name(), " has no node ", name));
    }
  }
  return names;
}

absl::StatusOr<std::vector<std::string>> NodesInSets(const SharedState& state,
                                                     const Repeated<std::string>& ranges) {
  ASSIGN_OR_RETURN(std::vector<std::string> names, ExpandHosts(ranges));
  if (names.empty()) return Invalid("give at least one node");
  std::vector<std::string> unknown;
  for (const std::string& name : names) {
    const Node* node = Find(state.nodes, name);
    if (node == nullptr || SetOf(state, *node) == nullptr) unknown.push_back(name);
  }
  if (unknown.empty()) return names;
  return absl::NotFoundError(
      absl::StrCat("no node set has ", FormatHosts(unknown), "; `allstop nodes` lists the nodes"));
}

void AddNodeEvents(SharedState& state, const std::vector<std::string>& names, EventFields fields) {
  std::map<std::string, std::vector<std::string>> by_set;
  for (const std::string& name : names)
    by_set[state.nodes.at(name).record->node_set()].push_back(name);
  for (const auto& [set, members] : by_set) {
    fields.node_set = set;
    fields.nodes = FormatHosts(members);
    AddEvent(state, fields);
  }
}

bool HasActiveFence(const NodeSet& set, const Node& node) {
  const wire::Fence& fence = node.record->fence();
  const bool open_ended = fence.action() == v1::FallbackPolicy::REBOOT || SwitchesItself(set, node);
  return node.record->has_fence() && !(open_ended && fence.requested());
}

std::string SelfFenceHint(const NodeSet& set, const Node& node) {
  if (!set.armed_at_start || !PowersOff(set.policy()) || node.last_heard_wall ||
      !node.record->has_incarnation()) {
    return "";
  }
  return absl::StrCat("; it has not called since the head started, and the fallback has nodes ",
                      OwnActionName(set.policy().action()), " by themselves when the head is lost");
}

absl::Duration LiveWindow(const NodeSet& set) {
  return std::max(3 * HeartbeatInterval(set.policy()), absl::Seconds(1));
}

bool IsLive(const SharedState& state, const Node& node) {
  return node.link != 0 && state.now() - node.last_heard <= LiveWindow(*SetOf(state, node));
}

bool IsSilent(const SharedState& state, const NodeSet& set, const Node& node) {
  return state.now() - std::max(node.last_heard, set.patient_until) >= LeaseWithSlack(set.policy());
}

}  // namespace allstop::head
