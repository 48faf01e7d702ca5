#include "head/core/shared/terms.h"

#include "common/base/duration.h"
#include "common/base/find.h"
#include "common/model/names.h"
#include "common/model/policy.h"
#include "common/model/power.h"
#include "head/core/shared/messages.h"
#include "head/core/shared/nodes.h"

namespace allstop::head {
namespace {

// Returns whether the hold now lasts longer than it did.
bool ResumeHold(SharedState& state, NodeSet& set) {
  const absl::Duration used = state.wall - FromProto(set.record->hold_start_time());
  const BootTime end =
      std::min(state.boot + FromProto(set.record->hold()) - used, set.latest_hold_end);
  // The two clocks are not read at the same moment, so a small difference is no step.
  const bool held = set.hold_end > state.boot;
  if (end <= (held ? set.hold_end + absl::Seconds(1) : state.boot)) return false;
  set.hold_end = end;
  set.patient_until = state.now() + (end - state.boot);
  return true;
}

}  // namespace

void AnnounceTerms(SharedState& state, NodeSet& set) {
  set.record.Edit(state.journal).set_terms_version(set.record->terms_version() + 1);
  SendRenewals(state, set);
}

absl::StatusOr<NodeSet*> HoldNodeSet(SharedState& state, const std::string& actor,
                                     const v1::HoldNodeSetRequest& request) {
  ASSIGN_OR_RETURN(NodeSet * set, FindSet(state, request.name()));
  if (!request.has_duration()) return Invalid("a hold needs a duration; zero ends one");
  ASSIGN_OR_RETURN(const absl::Duration hold,
                   CheckDuration(request.duration(), "hold", {}, absl::Hours(24)));
  RETURN_IF_ERROR(CheckReason(request.reason()));
  RETURN_IF_ERROR(CheckStoreWorks(state));
  *set->record.Edit(state.journal).mutable_hold_start_time() = ToProto(state.wall);
  *set->record.Edit(state.journal).mutable_hold() = request.duration();
  set->hold_end = state.boot + hold;
  set->latest_hold_end = {};
  set->patient_until = state.now() + hold;
  AnnounceTerms(state, *set);
  AddEvent(state, {.kind = v1::Event::NODE_SET_HELD,
                   .node_set = set->name(),
                   .actor = actor,
                   .detail = absl::StrCat("for ", ShowDuration(hold),
                                          request.reason().empty() ? "" : ": ", request.reason())});
  return set;
}

bool IsBehind(const Node& node, int64_t version) {
  return !power::IsOff(node.record->power()) && node.heartbeat.terms_version() < version;
}

std::vector<std::string> NodesBehind(const SharedState& state, const std::string& set_name,
                                     int64_t version) {
  std::vector<std::string> nodes;
  const NodeSet* set = Find(state.sets, set_name);
  if (set == nullptr) return nodes;
  for (const std::string& name : set->nodes) {
    if (IsBehind(state.nodes.at(name), version)) nodes.push_back(name);
  }
  return nodes;
}

void ResumeHolds(SharedState& state) {
  for (auto& [name, set] : state.sets) {
    set.latest_hold_end = state.boot + FromProto(set.record->hold());
    ResumeHold(state, set);
  }
}

void CorrectHold(SharedState& state, NodeSet& set) {
  if (ResumeHold(state, set)) AnnounceTerms(state, set);
}

}  // namespace allstop::head
