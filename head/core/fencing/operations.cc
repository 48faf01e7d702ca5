#include "head/core/fencing/operations.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "common/model/names.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "head/core/fencing/power_watch.h"
#include "head/core/fencing/trouble.h"
#include "head/core/jobs/lost_nodes.h"
#include "head/core/shared/blind_spots.h"
#include "head/core/shared/messages.h"
#include "head/core/shared/nodes.h"

namespace allstop::head {
namespace {

// An agent that cannot vouch for what an earlier life of its node held is no sign of that life.
// One that is still checking a part would go on holding it, so that takes ConfirmGone.
bool AgentDisclaimsItsParts(const JobState& state, const Node& node) {
  const auto disclaimed = [&](const std::string& id) {
    const Part& part = PartOn(state, node, id);
    return part.status().outcome() == v1::Part::STUCK && HasBootCheck(part.status().receipt()) &&
           !HasSurvivors(v1::Part::STUCK, part.status().receipt()) &&
           part.record->incarnation().boot_id() != node.record->incarnation().boot_id();
  };
  return !node.open_jobs.empty() &&
         std::all_of(node.open_jobs.begin(), node.open_jobs.end(), disclaimed);
}

}  // namespace

absl::StatusOr<Fenced> FenceNodeSet(JobState& state, PowerWatch& power, const std::string& actor,
                                    const v1::FenceNodeSetRequest& request) {
  ASSIGN_OR_RETURN(NodeSet * set, FindSet(state, request.name()));
  RETURN_IF_ERROR(CheckReason(request.reason()));
  v1::FallbackPolicy policy = set->policy();
  if (request.action() != v1::FallbackPolicy::ACTION_UNSPECIFIED)
    policy.set_action(request.action());
  if (set->record->provider().empty() && policy.action() != v1::FallbackPolicy::REBOOT) {
    return Refused("the set ", set->name(),
                   " has no provider, so nothing could confirm a power-off");
  }
  if (!PowersOff(policy))
    return Invalid("give an action: say whether to stop, terminate or reboot the nodes");

  Fenced fenced{.action = policy.action()};
  ASSIGN_OR_RETURN(fenced.nodes, MembersNamed(*set, request.nodes()));
  if (fenced.nodes.empty()) fenced.nodes.assign(set->nodes.begin(), set->nodes.end());
  if (fenced.action == v1::FallbackPolicy::REBOOT && !fenced.nodes.empty()) {
    std::erase_if(fenced.nodes, [&](const std::string& name) {
      return power::IsOff(state.nodes.at(name).record->power());
    });
    if (fenced.nodes.empty()) return Refused("a node that is off is not turned on by a reboot");
  }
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
    return node.record->has_fence() && !power.NeedsFence(node, fenced.action);
  });
  if (!request.dry_run() && !targets.empty()) {
    power.StartFences(*set, targets, fenced.action, actor, request.reason());
  }
  return fenced;
}

absl::Status ConfirmNodeOff(JobState& state, PowerWatch& power, const std::string& actor,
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
                   .node_set = node->record->node_set(),
                   .nodes = node->name(),
                   .actor = actor,
                   .detail = request.reason()});
  // If the agent is there after all, its next hello brings out what it still holds.
  CloseLink(state, *node, absl::AbortedError("an admin has said that the node no longer exists"));
  if (node->record->has_fence()) power.DropFence(*node, "an admin has confirmed that it is off");
  NoteConfirmedOff(state, *node);
  v1::Cause cause = MakeCause(v1::Cause::NODE_LOST, node->name(), request.reason(), state.wall);
  cause.set_actor(actor);
  DeclareNodeGone(state, *node, v1::Part::ATTESTED, cause,
                  absl::StrCat(actor, " says that the node no longer exists: ", request.reason()));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> ResumeFencing(JobState& state, const std::string& actor,
                                                       const v1::ResumeFencingRequest& request) {
  RETURN_IF_ERROR(CheckReason(request.reason()));
  std::vector<std::string> waiting;
  if (!state.record->fencing_suspended()) return waiting;
  for (const auto& [name, set] : state.sets) {
    if (set.fence_blocked) waiting.push_back(name);
  }
  state.record.Edit(state.journal).clear_recent_fences();
  state.record.Edit(state.journal).set_fencing_suspended(false);
  state.record.Edit(state.journal).set_from_backup(false);
  AddEvent(state, {.kind = v1::Event::FENCING_RESUMED, .actor = actor, .detail = request.reason()});
  return waiting;
}

}  // namespace allstop::head
