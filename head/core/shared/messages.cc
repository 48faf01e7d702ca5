#include "head/core/shared/messages.h"

#include <algorithm>

#include "common/base/find.h"
#include "head/core/shared/epochs.h"
#include "head/core/shared/nodes.h"
#include "head/core/shared/rosters.h"

namespace allstop::head {
namespace {

int CountSetsWithAgents(const SharedState& state) {
  const auto has_called = [&](const std::string& name) {
    return !state.nodes.at(name).record->address().empty();
  };
  return static_cast<int>(std::ranges::count_if(state.sets, [&](const auto& entry) {
    return std::ranges::any_of(entry.second.nodes, has_called);
  }));
}

}  // namespace

wire::LinkResponse& Send(SharedState& state, LinkId link) {
  return state.effects.sends.emplace_back(link, wire::LinkResponse()).second;
}

void CloseLink(SharedState& state, Node& node, const absl::Status& why) {
  if (node.link == 0) return;
  state.effects.closes.emplace_back(node.link, why);
  state.links.erase(std::exchange(node.link, 0));
}

void Dismiss(SharedState& state, LinkId link, const std::string& node) {
  wire::Dismissal& dismissal = *Send(state, link).mutable_dismissal();
  dismissal.set_store_id(state.record->store_id());
  dismissal.set_epoch(ShownEpoch(state));
  state.effects.closes.emplace_back(
      link, Refused(node, " is in no node set; add it with `allstop set create` or `set update`"));
  state.links.erase(link);
}

wire::Renewal MakeRenewal(const SharedState& state, const NodeSet& set, Node& node) {
  wire::Renewal renewal;
  *renewal.mutable_echo() = node.heartbeat.sent_at();
  *renewal.mutable_policy() = set.policy();
  renewal.set_armed(set.armed());
  renewal.set_instance_id(node.record->instance_id());
  if (SwitchesItself(set, node) && node.record->fence().requested()) {
    renewal.set_fence(node.record->fence().action());
  }
  if (set.hold_end > state.boot) *renewal.mutable_hold() = ToProto(set.hold_end - state.boot);
  renewal.set_terms_version(set.record->terms_version());
  renewal.set_node_set_count(CountSetsWithAgents(state));
  renewal.set_node_count(static_cast<int>(state.nodes.size()));
  renewal.set_head_holds_work(!state.settings.clusters.empty() || set.has_job_unknown_to_agents ||
                              !set.left_behind.empty());
  const wire::Roster& roster = RosterFor(state, set, node);
  if (std::exchange(node.roster_digest, roster.digest()) != roster.digest())
    *renewal.mutable_roster() = roster;
  return renewal;
}

void SendRenewals(SharedState& state, const NodeSet& set) {
  for (const std::string& name : set.nodes) {
    Node& node = state.nodes.at(name);
    if (node.link != 0) *Send(state, node.link).mutable_renewal() = MakeRenewal(state, set, node);
  }
}

}  // namespace allstop::head
