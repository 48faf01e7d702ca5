#include "head/core/shared/blind_spots.h"

#include <algorithm>

#include "common/base/find.h"
#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "head/core/shared/nodes.h"

namespace allstop::head {
namespace {

// Another node's agent has told of them, and this one's has never called.
bool HasUnheardParts(const Node& node) {
  return !node.record->has_incarnation() && !node.open_jobs.empty();
}

void EndWaitForFirstAgent(SharedState& state) {
  if (state.record->awaits_first_agent()) {
    state.record.Edit(state.journal).set_awaits_first_agent(false);
  }
}

void NoteNewcomer(SharedState& state, Node& node) {
  node.newcomer = true;
  *node.record.Edit(state.journal).mutable_first_welcome_time() = ToProto(state.wall);
}

}  // namespace

bool IsUnaccounted(const Node& node) {
  return node.foreign || node.has_unread_parts || node.record->unaccounted() ||
         HasUnheardParts(node);
}

std::vector<std::string> UnsearchedNodes(const SharedState& state,
                                         const Repeated<std::string>& job_ids,
                                         const StringMap& labels) {
  const auto is_sought = [&](const Node& node, const std::string& id, const Leftover& leftover) {
    // A search by labels passes over a job that is final.
    if (!leftover.untracked && !(job_ids.empty() && HasComeBack(node, id))) return false;
    if (!job_ids.empty()) return std::ranges::count(job_ids, id) > 0;
    return !leftover.labels || MatchesLabels(*leftover.labels, labels);
  };
  std::vector<std::string> names;
  for (const auto& named : state.nodes) {
    const Node& node = named.second;
    const auto has_sought = [&](const auto& entry) {
      return is_sought(node, entry.first, entry.second);
    };
    if (IsUnaccounted(node) ||
        ((node.unheard || node.record->seen_off()) && node.record->has_untracked_parts()) ||
        std::ranges::any_of(node.leftovers, has_sought))
      names.push_back(named.first);
  }
  if (names.empty() && AwaitsFirstAgent(state)) names.emplace_back(kAnyNodeYetToCall);
  // A job that has only Kubernetes Jobs is known to no agent, so a backup may lack it for good.
  if (state.record->from_backup() && !state.settings.clusters.empty()) {
    names.emplace_back("the head before its restore");
  }
  return names;
}

bool HasComeBack(const Node& node, const std::string& job_id) {
  const Leftover* leftover = Find(node.leftovers, job_id);
  return node.link != 0 && leftover != nullptr && leftover->may_live;
}

bool MayBeAdmittedUnseen(const Node& node, const NodeSet& set, Provenance job) {
  const bool older = job != Provenance::kMadeHere;
  if (node.record->node_set().empty()) return older && node.foreign;
  if (node.record->node_set() != set.name()) return false;
  return node.record->unaccounted() || (older && (node.unheard || node.foreign)) ||
         (job == Provenance::kRecovered && IsUnaccounted(node));
}

bool IsExpectedToReport(const SharedState& state, const NodeSet& set, const Node& node) {
  return node.record->unaccounted() && !IsSilent(state, set, node);
}

bool NeedsAdminsWord(const SharedState& state, const Node& node) {
  return HasUnheardParts(node) || node.record->has_untracked_parts() ||
         (node.record->unaccounted() && (state.record->from_backup() || node.record->take_over()));
}

bool WouldRemember(const Node& node, absl::Time job_create_time) {
  if (node.newcomer) return false;
  return !node.record->has_first_welcome_time() ||
         FromProto(node.record->first_welcome_time()) < job_create_time;
}

void NoteFirstWelcomeIn(wire::Welcome& welcome, const Node& node) {
  if (node.record->has_first_welcome_time()) {
    *welcome.mutable_first_welcome_time() = node.record->first_welcome_time();
  }
}

void NoteNewStore(SharedState& state) {
  state.record.Edit(state.journal).set_awaits_first_agent(true);
}

void GiveUpOnFirstAgent(SharedState& state) {
  if (state.record->awaits_first_agent() &&
      state.now() >= LeaseWithSlack(DefaultFallbackPolicy()) &&
      std::ranges::none_of(state.nodes, [](const auto& named) { return named.second.foreign; })) {
    EndWaitForFirstAgent(state);
  }
}

bool NoteNewcomerFirst(SharedState& state, Node& node, const wire::Hello& hello) {
  // A record that has an incarnation shows any other state by itself. Such a node may have parts,
  // whose kill must not wait for the store.
  if (!hello.store_id().empty() || node.record->has_incarnation()) return false;
  if (!node.newcomer) NoteNewcomer(state, node);
  return !state.journal.Stored(node.record.revision());
}

void NoteRefused(const SharedState& state, Node& node, const wire::Hello& hello) {
  node.foreign =
      node.link == 0 && !hello.store_id().empty() && hello.store_id() != state.record->store_id();
}

void NoteDismissed(Node& node, const wire::Hello& hello) {
  node.foreign = !hello.uncheckable_job_ids().empty() ||
                 std::ranges::any_of(hello.reports(), [](const wire::PartReport& report) {
                   return report.outcome() != v1::Part::VERIFIED;
                 });
}

void NoteWelcomed(SharedState& state, Node& node, const wire::Hello& hello) {
  const wire::NodeRecord& record = *node.record;
  node.foreign = false;
  const bool other_state =
      record.has_incarnation() && record.incarnation().state_id() != hello.incarnation().state_id();
  if (hello.store_id().empty() || other_state) NoteNewcomer(state, node);
  if (record.seen_off()) node.record.Edit(state.journal).set_seen_off(false);
}

void NoteHelloRead(SharedState& state, Node& node, bool follows_store) {
  EndWaitForFirstAgent(state);
  NoteLeftovers(state, node);
  node.unheard = false;
  if (node.record->unaccounted()) node.record.Edit(state.journal).set_unaccounted(false);
  if (node.record->take_over() && follows_store)
    node.record.Edit(state.journal).set_take_over(false);
}

void NoteLeftovers(SharedState& state, Node& node) {
  const bool any =
      std::ranges::any_of(node.leftovers, [](const auto& entry) { return entry.second.untracked; });
  if (any != node.record->has_untracked_parts()) {
    node.record.Edit(state.journal).set_has_untracked_parts(any);
  }
}

void NoteUnreadParts(Node& node, bool any) { node.has_unread_parts = any; }

void NoteAddedToSet(SharedState& state, Node& node) {
  // The node may have been added, and have got jobs, after the backup was made.
  if (state.record->from_backup() && node.link == 0) {
    node.record.Edit(state.journal).set_unaccounted(true);
  }
}

void NoteOtherInstance(SharedState& state, Node& node) {
  node.record.Edit(state.journal).set_seen_off(false);
}

void NoteSeenOff(SharedState& state, Node& node) {
  node.unheard = false;
  if (!node.record->seen_off()) node.record.Edit(state.journal).set_seen_off(true);
}

void NoteConfirmedOff(SharedState& state, Node& node) {
  EndWaitForFirstAgent(state);
  node.foreign = false;
}

void NoteGone(SharedState& state, Node& node) {
  node.unheard = false;
  node.has_unread_parts = false;
  if (node.record->unaccounted()) node.record.Edit(state.journal).set_unaccounted(false);
  if (node.record->seen_off()) node.record.Edit(state.journal).set_seen_off(false);
}

void NoteBackedUp(wire::NodeRecord& record) {
  record.set_unaccounted(true);
  record.set_seen_off(false);
}

void TakeOver(SharedState& state, Node& node) {
  node.record.Edit(state.journal).set_take_over(true);
  if (node.link == 0) node.record.Edit(state.journal).set_unaccounted(true);
}

absl::Status TakeOverNodes(SharedState& state, const std::string& actor,
                           const v1::TakeOverNodesRequest& request) {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ExpandHosts(request.nodes()));
  if (names.empty()) return Invalid("give at least one node");
  RETURN_IF_ERROR(CheckReason(request.reason()));
  for (const std::string& name : names) {
    const Node* node = Find(state.nodes, name);
    if (node == nullptr || SetOf(state, *node) == nullptr) {
      return absl::NotFoundError(absl::StrCat("no node set has ", name, "; add it to one first"));
    }
  }
  RETURN_IF_ERROR(CheckStoreWorks(state));
  for (const std::string& name : names) TakeOver(state, state.nodes.at(name));
  AddEvent(state, {.kind = v1::Event::NODE_TAKEN_OVER,
                   .nodes = FormatHosts(names),
                   .actor = actor,
                   .detail = request.reason()});
  return absl::OkStatus();
}

}  // namespace allstop::head
