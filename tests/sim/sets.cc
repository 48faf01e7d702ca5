#include "tests/sim/sets.h"

#include "common/base/find.h"
#include "tests/sim/head.h"
#include "tests/sim/world.h"

namespace allstop::sim {
namespace {

bool StaysOut(World& world, const std::string& name) { return world.now() < world.out_until[name]; }

void KeepOut(World& world, const std::string& name, Time until) {
  world.out_until[name] = until;
  world.scheduler.At(until, [&world] {
    CallHead(world, [&world](Head& head) { DefineSets(world, head.core()); });
  });
}

Repeated<v1::Member> MissingMembers(World& world, const SetPlan& set, const head::NodeSet* known) {
  Repeated<v1::Member> members;
  for (const std::string& node : set.nodes) {
    const bool has = known != nullptr && known->nodes.contains(node);
    if (!has && !StaysOut(world, node)) members.Add()->set_name(node);
  }
  return members;
}

void CreateSet(World& world, head::Core& core, const SetPlan& set) {
  // A head that has moved off its node would serve the set, but the plan has no use for that.
  if (StaysOut(world, set.name) || (!set.served && core.inspect().settings.own_node.empty()))
    return;
  v1::CreateNodeSetRequest request;
  v1::NodeSet& wanted = *request.mutable_node_set();
  wanted.set_name(set.name);
  if (set.has_provider) wanted.set_provider(kProvider);
  *wanted.mutable_policy() = set.policy;
  *wanted.mutable_members() = MissingMembers(world, set, nullptr);
  if (core.CreateNodeSet(kAdmin, request).ok() && !set.served) {
    world.Fail("contained: a head that may be powered off serves a second set");
  }
}

// While the head's own node is out of its set, the head would take on a set that the plan leaves
// out.
bool IsNeededToKeepASetOut(const World& world, const SetPlan& set) {
  return !world.plan.sets.back().served && set.served;
}

}  // namespace

void DefineSets(World& world, head::Core& core) {
  for (const SetPlan& set : world.plan.sets) {
    const head::NodeSet* known = Find(core.inspect().sets, set.name);
    if (known == nullptr) {
      CreateSet(world, core, set);
      continue;
    }
    v1::AddNodesRequest request;
    request.set_node_set(set.name);
    *request.mutable_members() = MissingMembers(world, set, known);
    if (!request.members().empty() && core.AddNodes(kAdmin, request).ok()) {
      world.Count("additions to a set");
    }
  }
}

void HoldSet(World& world, const SetPlan& set, absl::Duration length) {
  CallHead(world, [&world, &set, length](Head& head) {
    if (world.now() + length < world.held_until[set.name]) return;
    world.held_until[set.name] = world.now() + length;
    v1::HoldNodeSetRequest request;
    request.set_name(set.name);
    *request.mutable_duration() = ToProto(length);
    if (head.core().HoldNodeSet(kAdmin, request).ok()) world.Count("sets held");
  });
}

void ChangePolicy(World& world, const SetPlan& set, const v1::FallbackPolicy& policy) {
  CallHead(world, [&world, &set, &policy](Head& head) {
    v1::UpdateNodeSetRequest request;
    request.set_name(set.name);
    *request.mutable_policy() = policy;
    if (head.core().UpdateNodeSet(kAdmin, request).ok()) world.Count("policies changed");
  });
}

void RemoveNode(World& world, const SetPlan& set, const std::string& node, Time until) {
  if (node == world.plan.head_machine && IsNeededToKeepASetOut(world, set)) return;
  CallHead(world, [&world, &set, &node, until](Head& head) {
    v1::RemoveNodesRequest request;
    request.set_node_set(set.name);
    request.add_nodes(node);
    if (!head.core().RemoveNodes(kAdmin, request).ok()) return;
    world.Count("nodes removed");
    KeepOut(world, node, until);
  });
}

void DeleteSet(World& world, const SetPlan& set, Time until) {
  if (IsNeededToKeepASetOut(world, set)) return;
  CallHead(world, [&world, &set, until](Head& head) {
    v1::DeleteNodeSetRequest request;
    request.set_name(set.name);
    if (!head.core().DeleteNodeSet(kAdmin, request).ok()) return;
    world.Count("sets deleted");
    KeepOut(world, set.name, until);
  });
}

}  // namespace allstop::sim
