#include "head/core/shared/rosters.h"

#include <algorithm>
#include <tuple>
#include <vector>

#include "common/base/find.h"
#include "common/model/power.h"
#include "common/model/principal.h"
#include "head/core/shared/nodes.h"

namespace allstop::head {
namespace {

constexpr absl::Duration kBetweenReviews = absl::Seconds(2);

bool IsLarge(const SharedState& state, const NodeSet& set) {
  return set.nodes.size() > state.settings.largest_flat_set;
}

// By a hash of their names, so that hubs seldom share a rack and a new head chooses the same ones.
std::set<std::string> ChooseHubs(const SharedState& state, const NodeSet& set) {
  if (!IsLarge(state, set)) return {};
  std::vector<std::tuple<bool, size_t, const std::string*>> candidates;
  for (const std::string& name : set.nodes) {
    const Node& node = state.nodes.at(name);
    if (!node.record->forwards() || power::IsOff(node.record->power())) continue;
    candidates.emplace_back(IsSilent(state, set, node), std::hash<std::string>()(name), &name);
  }
  const size_t count = std::min(candidates.size(), state.settings.hubs);
  std::ranges::partial_sort(candidates, candidates.begin() + static_cast<ptrdiff_t>(count));
  std::set<std::string> hubs;
  for (size_t i = 0; i < count; ++i) hubs.insert(*std::get<2>(candidates[i]));
  return hubs;
}

// Lists the nodes from which the holder of the roster takes calls.
void AddPeers(const SharedState& state, const std::set<std::string>& names, wire::Roster& roster,
              StringMap& addresses) {
  for (const std::string& name : names) {
    addresses[name] = state.nodes.at(name).record->address();
    const auto* keys = Find(state.key_records, "node/" + name);
    if (keys != nullptr && RevokesAny(**keys)) *roster.add_revocations() = **keys;
  }
}

void MakeRosters(const SharedState& state, const NodeSet& set) {
  wire::Roster common;
  common.set_node_set(set.name());
  common.set_node_count(static_cast<int>(set.nodes.size()));
  common.set_members_version(set.record->members_version());
  common.set_head_has_clusters(!state.settings.clusters.empty());
  common.mutable_authority_ids()->Add(state.settings.authority_ids.begin(),
                                      state.settings.authority_ids.end());
  common.mutable_left_behind()->Add(set.left_behind.begin(), set.left_behind.end());
  for (auto keys = state.key_records.lower_bound("client/");
       keys != state.key_records.end() && keys->first.starts_with("client/"); ++keys) {
    if (RevokesAny(*keys->second)) *common.add_revocations() = *keys->second;
  }

  Rosters& made = set.rosters;
  made.version = set.roster_version;
  made.outdated = false;
  made.hubs = ChooseHubs(state, set);
  made.of_hubs = common;
  made.of_hubs.set_withheld(true);
  AddPeers(state, made.hubs, made.of_hubs, *made.of_hubs.mutable_hubs());
  made.whole = common;
  *made.whole.mutable_hubs() = made.of_hubs.hubs();
  AddPeers(state, set.nodes, made.whole, *made.whole.mutable_addresses());
  for (wire::Roster* roster : {&made.of_hubs, &made.whole}) roster->set_digest(DigestOf(*roster));
}

}  // namespace

const wire::Roster& RosterFor(const SharedState& state, const NodeSet& set, const Node& node) {
  if (set.rosters.version != set.roster_version) MakeRosters(state, set);
  return !IsLarge(state, set) || set.rosters.hubs.contains(node.name()) ? set.rosters.whole
                                                                        : set.rosters.of_hubs;
}

void NoteNewAddress(const SharedState& state, NodeSet& set) {
  if (IsLarge(state, set)) {
    set.rosters.outdated = true;
  } else {
    ++set.roster_version;
  }
}

void ReviewRoster(const SharedState& state, NodeSet& set) {
  if (!IsLarge(state, set) || state.now() < set.rosters.next_review) return;
  set.rosters.next_review = state.now() + kBetweenReviews;
  if (set.rosters.outdated || ChooseHubs(state, set) != set.rosters.hubs) ++set.roster_version;
}

}  // namespace allstop::head
