#include "head/core/shared/messages.h"

#include <algorithm>

#include "common/base/find.h"
#include "common/model/principal.h"
#include "head/core/shared/epochs.h"
#include "head/core/shared/nodes.h"

namespace allstop::head {
namespace {

// Each node is sent the address of every other, so rosters cost the square of a set's size.
constexpr size_t kLargestRoster = 2000;

wire::Roster MakeRoster(const SharedState& state, const NodeSet& set) {
  wire::Roster roster;
  roster.set_node_set(set.name());
  roster.set_head_has_clusters(!state.settings.clusters.empty());
  roster.mutable_authority_ids()->Add(state.settings.authority_ids.begin(),
                                      state.settings.authority_ids.end());
  roster.set_withheld(set.nodes.size() > kLargestRoster);
  for (auto keys = state.key_records.lower_bound("client/");
       keys != state.key_records.end() && keys->first.starts_with("client/"); ++keys) {
    if (RevokesAny(*keys->second)) *roster.add_revocations() = *keys->second;
  }
  if (roster.withheld()) return roster;
  roster.mutable_left_behind()->Add(set.left_behind.begin(), set.left_behind.end());
  for (const std::string& name : set.nodes) {
    (*roster.mutable_addresses())[name] = state.nodes.at(name).record->address();
    const auto* keys = Find(state.key_records, "node/" + name);
    if (keys != nullptr && RevokesAny(**keys)) *roster.add_revocations() = **keys;
  }
  return roster;
}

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
  renewal.set_head_holds_work(!state.settings.clusters.empty() || set.has_job_unknown_to_agents ||
                              !set.left_behind.empty());
  if (std::exchange(node.roster_sent, set.roster_version) != set.roster_version) {
    *renewal.mutable_roster() = MakeRoster(state, set);
  }
  return renewal;
}

void SendRenewals(SharedState& state, const NodeSet& set) {
  for (const std::string& name : set.nodes) {
    Node& node = state.nodes.at(name);
    if (node.link != 0) *Send(state, node.link).mutable_renewal() = MakeRenewal(state, set, node);
  }
}

}  // namespace allstop::head
