#include "head/core/operations.h"

#include "absl/strings/ascii.h"
#include "common/base/duration.h"
#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "head/core/fences.h"
#include "head/core/health.h"
#include "head/core/jobs.h"
#include "head/core/messages.h"
#include "head/core/node_sets.h"
#include "head/core/parts.h"
#include "head/core/records.h"

namespace allstop::head {
namespace {

// An agent that cannot vouch for what an earlier life of its node held is no sign of that life.
bool AgentDisclaimsItsParts(const State& state, const Node& node) {
  const auto disclaimed = [&](const std::string& id) {
    const wire::PartRecord& record = state.jobs.at(id).parts.at(node.name()).record;
    return record.part().outcome() == v1::Part::STUCK &&
           !HasSurvivors(v1::Part::STUCK, record.part().receipt()) &&
           record.incarnation().boot_id() != node.record.incarnation().boot_id();
  };
  return !node.open_jobs.empty() &&
         std::all_of(node.open_jobs.begin(), node.open_jobs.end(), disclaimed);
}

}  // namespace

absl::StatusOr<NodeSet*> HoldNodeSet(State& state, const std::string& actor,
                                     const v1::HoldNodeSetRequest& request) {
  ASSIGN_OR_RETURN(NodeSet * set, FindSet(state, request.name()));
  if (!request.has_duration()) return Invalid("a hold needs a duration; zero ends one");
  ASSIGN_OR_RETURN(const absl::Duration hold,
                   CheckDuration(request.duration(), "hold", {}, absl::Hours(24)));
  RETURN_IF_ERROR(CheckReason(request.reason()));
  RETURN_IF_ERROR(CheckStoreWorks(state));
  *set->record.mutable_hold_start_time() = ToProto(state.wall);
  *set->record.mutable_hold() = request.duration();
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

absl::StatusOr<Fenced> FenceNodeSet(State& state, const std::string& actor,
                                    const v1::FenceNodeSetRequest& request) {
  ASSIGN_OR_RETURN(NodeSet * set, FindSet(state, request.name()));
  RETURN_IF_ERROR(CheckReason(request.reason()));
  if (set->record.provider().empty()) {
    return Refused("the set ", set->name(), " has no provider to power its nodes off");
  }
  v1::FallbackPolicy policy = set->policy();
  if (request.action() != v1::FallbackPolicy::ACTION_UNSPECIFIED)
    policy.set_action(request.action());
  if (!PowersOff(policy))
    return Invalid("give an action: say whether to stop or to terminate the nodes");

  Fenced fenced{.action = policy.action()};
  ASSIGN_OR_RETURN(fenced.nodes, MembersNamed(*set, request.nodes()));
  if (fenced.nodes.empty()) fenced.nodes.assign(set->nodes.begin(), set->nodes.end());
  const std::string& own = state.settings.own_node;
  for (const auto& [name, other] : state.sets) {
    if (&other == set || !other.armed() ||
        std::count(fenced.nodes.begin(), fenced.nodes.end(), own) == 0)
      continue;
    return Refused("the head runs on ", own, ", and the set ", name,
                   " needs it for an unfinished job");
  }
  if (const Node* dependant = FindDependantOfHead(state, *set, fenced.nodes)) {
    return Refused(
        "the head runs on ", own, ", and ", dependant->name(),
        " needs it while the set has unfinished jobs; cancel those, or fence that node too");
  }
  // A node that was last seen off may have been started since, so it is looked at again.
  std::vector<std::string> targets = fenced.nodes;
  std::erase_if(targets, [&](const std::string& name) {
    const Node& node = state.nodes.at(name);
    return node.record.has_fence() && !NeedsFence(node, fenced.action);
  });
  if (!request.dry_run() && !targets.empty()) {
    StartFences(state, *set, targets, fenced.action, actor, request.reason());
  }
  return fenced;
}

absl::Status ConfirmNodeOff(State& state, const std::string& actor,
                            const v1::ConfirmNodeOffRequest& request) {
  RETURN_IF_ERROR(CheckNodeName(request.node()));
  RETURN_IF_ERROR(CheckReason(request.reason()));
  if (absl::StripAsciiWhitespace(request.reason()).empty()) {
    return Invalid("give a reason: how do you know that the node no longer exists?");
  }
  Node* node = Find(state.nodes, request.node());
  if (node == nullptr) return absl::NotFoundError(absl::StrCat("no such node: ", request.node()));
  if (IsLive(state, *node) && !AgentDisclaimsItsParts(state, *node)) {
    return Refused("the agent of ", node->name(), " is answering, so the node exists");
  }
  RETURN_IF_ERROR(CheckStoreWorks(state));

  AddEvent(state, {.kind = v1::Event::NODE_ATTESTED,
                   .node_set = node->record.node_set(),
                   .nodes = node->name(),
                   .actor = actor,
                   .detail = request.reason()});
  // If the agent is there after all, its next hello brings out what it still holds.
  CloseLink(state, *node, absl::AbortedError("an admin has said that the node no longer exists"));
  if (node->record.has_fence()) DropFence(state, *node, "an admin has confirmed that it is off");
  node->foreign = false;
  v1::Cause cause = MakeCause(v1::Cause::NODE_LOST, node->name(), request.reason(), state.wall);
  cause.set_actor(actor);
  DeclareNodeGone(state, *node, v1::Part::ATTESTED, cause,
                  absl::StrCat(actor, " says that the node no longer exists: ", request.reason()));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> ResumeFencing(State& state, const std::string& actor,
                                                       const v1::ResumeFencingRequest& request) {
  RETURN_IF_ERROR(CheckReason(request.reason()));
  std::vector<std::string> waiting;
  if (!state.record.fencing_suspended()) return waiting;
  for (const auto& [name, set] : state.sets) {
    if (set.fence_blocked) waiting.push_back(name);
  }
  state.record.clear_recent_fences();
  state.record.set_fencing_suspended(false);
  state.record.set_from_backup(false);
  SaveHead(state);
  AddEvent(state, {.kind = v1::Event::FENCING_RESUMED, .actor = actor, .detail = request.reason()});
  return waiting;
}

void TakeOver(State& state, Node& node) {
  node.record.set_take_over(true);
  if (node.link == 0) node.record.set_unaccounted(true);
  Save(state, node);
}

absl::Status TakeOverNodes(State& state, const std::string& actor,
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
