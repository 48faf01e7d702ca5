#include "head/core/fences.h"

#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/model/outcome.h"
#include "common/power/provider.h"
#include "head/core/parts.h"
#include "head/core/power_watch.h"
#include "head/core/records.h"

namespace allstop::head {

bool NeedsFence(const Node& node, v1::FallbackPolicy::Action action) {
  if (node.record.has_fence()) {
    return node.record.fence().action() == v1::FallbackPolicy::STOP &&
           action == v1::FallbackPolicy::TERMINATE;
  }
  const power::Instance last_seen{node.record.power(), "", node.power.still_billed};
  return !node.open_jobs.empty() || !power::FenceIsDone(last_seen, action, /*requested=*/false);
}

void StartFences(State& state, NodeSet& set, const std::vector<std::string>& nodes,
                 v1::FallbackPolicy::Action action, const std::string& actor,
                 const std::string& reason) {
  const std::string verb = ChoiceName(v1::FallbackPolicy::Action_Name(action));
  AddEvent(state, {.kind = v1::Event::FENCE_STARTED,
                   .node_set = set.name(),
                   .nodes = FormatHosts(nodes),
                   .actor = actor,
                   .detail = absl::StrCat(verb, reason.empty() ? "" : ": ", reason)});
  set.farewell_time.reset();
  for (const std::string& name : nodes) {
    Node& node = state.nodes.at(name);
    wire::Fence& fence = *node.record.mutable_fence();
    fence.Clear();
    fence.set_action(action);
    fence.set_head_boot_id(state.settings.boot_id);
    if (node.trouble_since && actor.empty()) fence.set_launch_id(node.power.launch_id);
    node.record.set_relaunched(false);
    Save(state, node);
    node.power.fence_revision = state.journal.latest();
    node.power.next_request = state.now();
    LookSoon(state, node);

    v1::Cause cause = MakeCause(v1::Cause::FENCING, name, reason, state.wall);
    cause.set_actor(actor);
    LoseNode(state, node, cause);
  }
}

void DropFence(State& state, Node& node, const std::string& why) {
  node.record.clear_fence();
  node.power.request_error.clear();
  node.ForgetTrouble();  // Any new fence has to wait out a delay of its own.
  Save(state, node);
  AddEvent(state, {.kind = v1::Event::FENCE_DROPPED,
                   .node_set = node.record.node_set(),
                   .nodes = node.name(),
                   .detail = why});
}

}  // namespace allstop::head
