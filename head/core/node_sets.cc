#include "head/core/node_sets.h"

#include "absl/strings/str_join.h"
#include "common/base/printable.h"
#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/model/policy.h"
#include "head/core/access/enrollment.h"
#include "head/core/shared/blind_spots.h"
#include "head/core/shared/messages.h"
#include "head/core/shared/nodes.h"
#include "head/core/shared/terms.h"

namespace allstop::head {
namespace {

// Instance ids by node name.
using Members = std::map<std::string, std::string>;

// A set as it would be after a request.
struct Definition {
  std::string name;
  std::string provider;
  v1::FallbackPolicy policy;
  Members members;
  bool drop_fences = false;
};

Definition DefinitionOf(const State& state, const NodeSet& set) {
  // A stored policy lacks the fields that its release did not have.
  Definition definition{set.name(), set.record->provider(),
                        Override(DefaultFallbackPolicy(), set.policy())};
  for (const std::string& name : set.nodes) {
    definition.members[name] = state.nodes.at(name).record->instance_id();
  }
  return definition;
}

absl::StatusOr<Members> ExpandMembers(const Repeated<v1::Member>& given) {
  Members members;
  for (const v1::Member& member : given) {
    ASSIGN_OR_RETURN(const std::vector<std::string> names, ExpandHosts(member.name()));
    if (!member.instance_id().empty()) {
      RETURN_IF_ERROR(CheckInstanceId(member.instance_id()));
      if (names.size() > 1) return Invalid(Quote(member.name()), " cannot share one instance id");
    }
    if (members.size() + names.size() > kMaxHosts)
      return Invalid("more than ", kMaxHosts, " nodes");
    for (const std::string& name : names) {
      if (!members.emplace(name, member.instance_id()).second)
        return Invalid(name, " appears twice");
    }
  }
  return members;
}

// A member that is named without an instance id keeps the one that it has.
void Include(Definition& definition, const Members& members) {
  for (const auto& [name, instance_id] : members) {
    definition.members.try_emplace(name, name);
    if (!instance_id.empty()) definition.members[name] = instance_id;
  }
}

absl::Status CheckProvider(const State& state, const Definition& set) {
  const std::set<std::string>& known = state.settings.providers;
  if (!set.provider.empty() && !known.contains(set.provider)) {
    return Invalid("the head's config file had no provider ", Quote(set.provider),
                   " when the head started", known.empty() ? "" : "; it had ",
                   absl::StrJoin(known, ", "));
  }
  return absl::OkStatus();
}

absl::Status CheckMembers(const State& state, const Definition& set) {
  if (set.members.size() > kMaxHosts)
    return Invalid("a set can have at most ", kMaxHosts, " nodes");
  std::map<std::string, std::string> by_instance;
  for (const auto& [name, node] : state.nodes) {
    const NodeSet* other = SetOf(state, node);
    if (other == nullptr || other->name() == set.name) continue;
    if (set.members.contains(name)) return Refused(name, " is already in the set ", other->name());
    if (other->record->provider() == set.provider) by_instance[node.record->instance_id()] = name;
  }
  if (set.provider.empty()) return absl::OkStatus();
  for (const auto& [name, instance_id] : set.members) {
    if (const auto [holder, added] = by_instance.emplace(instance_id, name); !added) {
      return Refused(name, " and ", holder->second, " cannot both be the instance ", instance_id);
    }
  }
  return absl::OkStatus();
}

// Powering such a head's set off would take the head away from any other set.
absl::Status CheckHeadServesOneSet(const State& state, const Definition& set) {
  const std::string& own = state.settings.own_node;
  for (const auto& [name, other] : state.sets) {
    if (name == set.name) continue;
    const bool here = set.members.contains(own) && PowersOff(set.policy);
    if (here || (other.nodes.contains(own) && PowersOff(other.policy()))) {
      return Refused("the head runs on ", own, ", which the set ", here ? set.name : name,
                     " may power off, so it cannot also serve the set ", here ? name : set.name);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckIdle(const Node& node) {
  if (node.record->has_fence()) return Refused(node.name(), " is being fenced");
  if (node.open_jobs.empty()) return absl::OkStatus();
  return Refused(node.name(), " has a part of the unfinished job ", *node.open_jobs.begin(),
                 "; cancel it first");
}

// Evidence and fences go by provider and instance id, so those cannot change under a part.
absl::Status CheckTransition(const State& state, const NodeSet& set, const Definition& next) {
  const bool other_provider =
      !set.record->provider().empty() && set.record->provider() != next.provider;
  for (const std::string& name : set.nodes) {
    const Node& node = state.nodes.at(name);
    const std::string* instance_id = Find(next.members, name);
    if (other_provider || instance_id == nullptr || *instance_id != node.record->instance_id()) {
      RETURN_IF_ERROR(CheckIdle(node));
    }
    for (const std::string& id : node.open_jobs) {
      if (FencesWholeSet(next.policy) &&
          state.jobs.at(id).spec().on_node_lost() == v1::JobSpec::CONTINUE) {
        return Refused("the job ", id,
                       " continues without lost nodes, which that policy rules out");
      }
    }
  }
  return absl::OkStatus();
}

void Expel(State& state, NodeSet& set, const std::string& name) {
  Node& node = state.nodes.at(name);
  if (node.link != 0) Dismiss(state, node.link, name);
  node.record.Edit(state.journal).clear_node_set();
  state.power.Forget(node);
  set.nodes.erase(name);
  state.nodes.erase(name);
}

void SetMembers(State& state, NodeSet& set, const Members& members, bool other_provider) {
  if (!std::ranges::equal(set.nodes, members, {}, {}, &Members::value_type::first)) {
    set.record.Edit(state.journal).set_members_version(set.record->members_version() + 1);
  }
  for (const std::string& name : std::set(set.nodes)) {
    if (!members.contains(name)) Expel(state, set, name);
  }
  for (const auto& [name, instance_id] : members) {
    Node& node = NodeNamed(state, name);
    if (set.nodes.insert(name).second) {
      node.last_heard = state.now();
      node.member_since_terms = set.record->terms_version() + 1;
      NoteAddedToSet(state, node);
    }
    if (node.record->instance_id() == instance_id && !other_provider) continue;
    if (node.record->instance_id() != instance_id) state.keys.OnInstanceNamed(node, instance_id);
    wire::NodeRecord& record = node.record.Edit(state.journal);
    record.set_node_set(set.name());
    if (record.instance_id() != instance_id) record.clear_instance_unconfirmed();
    record.set_instance_id(instance_id);
    record.set_power(node.link == 0 ? v1::Node::POWER_UNSPECIFIED : v1::Node::ON);
    record.set_provider_doubted(false);
    record.set_relaunched(false);
    NoteOtherInstance(state, node);
    state.power.OnOtherInstance(node);
    node.ForgetTrouble();
  }
  ++set.roster_version;
}

void SetPolicy(State& state, NodeSet& set, const v1::FallbackPolicy& policy) {
  const bool shorter = FromProto(policy.lease()) < FromProto(set.policy().lease()) ||
                       FromProto(policy.ack_timeout()) < FromProto(set.policy().ack_timeout());
  *set.record.Edit(state.journal).mutable_policy() = policy;
  if (!shorter) return;
  // The agents' heartbeats were paced for the old times, so their silence so far does not count.
  for (const std::string& name : set.nodes) state.nodes.at(name).last_heard = state.now();
}

absl::StatusOr<NodeSet*> Define(State& state, const std::string& actor, const Definition& next,
                                const std::string& what) {
  RETURN_IF_ERROR(CheckFallbackPolicy(next.policy));
  RETURN_IF_ERROR(CheckProvider(state, next));
  RETURN_IF_ERROR(CheckMembers(state, next));
  RETURN_IF_ERROR(CheckHeadServesOneSet(state, next));
  if (const NodeSet* current = Find(state.sets, next.name)) {
    RETURN_IF_ERROR(CheckTransition(state, *current, next));
  }
  RETURN_IF_ERROR(CheckStoreWorks(state));

  wire::NodeSetRecord empty;
  empty.set_name(next.name);
  NodeSet& set = state.sets.try_emplace(next.name, empty).first->second;
  const bool other_provider = set.record->provider() != next.provider;
  set.record.Edit(state.journal).set_provider(next.provider);
  SetMembers(state, set, next.members, other_provider);
  SetPolicy(state, set, next.policy);
  state.power.OnDefined(set, next.drop_fences);
  AnnounceTerms(state, set);
  AddEvent(
      state,
      {.kind = v1::Event::NODE_SET_CHANGED, .node_set = next.name, .actor = actor, .detail = what});
  return &set;
}

absl::Status ChooseAction() {
  return Invalid(
      "a set with a provider has to choose its fallback: kill-jobs, stop, terminate or reboot");
}

}  // namespace

absl::StatusOr<NodeSet*> CreateNodeSet(State& state, const std::string& actor,
                                       const v1::CreateNodeSetRequest& request) {
  const v1::NodeSet& given = request.node_set();
  RETURN_IF_ERROR(CheckNodeSetName(given.name()));
  Definition next{given.name(), given.provider(),
                  Override(DefaultFallbackPolicy(), given.policy())};
  ASSIGN_OR_RETURN(const Members members, ExpandMembers(given.members()));
  Include(next, members);
  RETURN_IF_ERROR(CheckProvider(state, next));
  if (!next.provider.empty() && given.policy().action() == v1::FallbackPolicy::ACTION_UNSPECIFIED) {
    return ChooseAction();
  }
  if (NodeSet* set = Find(state.sets, next.name)) {
    const Definition current = DefinitionOf(state, *set);
    if (current.provider == next.provider && Same(current.policy, next.policy) &&
        current.members == next.members) {
      return set;
    }
    return absl::AlreadyExistsError(
        absl::StrCat("a different node set is already named ", next.name));
  }
  return Define(state, actor, next, "created");
}

absl::StatusOr<NodeSet*> UpdateNodeSet(State& state, const std::string& actor,
                                       const v1::UpdateNodeSetRequest& request) {
  ASSIGN_OR_RETURN(const NodeSet* set, FindSet(state, request.name()));
  Definition next = DefinitionOf(state, *set);
  next.policy = Override(next.policy, request.policy());
  next.drop_fences = request.policy().action() == v1::FallbackPolicy::KILL_JOBS;
  if (request.has_provider()) next.provider = request.provider();
  if (set->record->provider().empty() && !next.provider.empty() &&
      request.policy().action() == v1::FallbackPolicy::ACTION_UNSPECIFIED) {
    return ChooseAction();
  }
  std::string settings = "updated: provider " + (next.provider.empty() ? "none" : next.provider);
  for (const auto& [name, value] : ShowSettings(next.policy)) {
    absl::StrAppend(&settings, "; ", name, " ", value);
  }
  return Define(state, actor, next, settings);
}

absl::StatusOr<NodeSet*> AddNodes(State& state, const std::string& actor,
                                  const v1::AddNodesRequest& request) {
  ASSIGN_OR_RETURN(const NodeSet* set, FindSet(state, request.node_set()));
  ASSIGN_OR_RETURN(const Members members, ExpandMembers(request.members()));
  if (members.empty()) return Invalid("give at least one node");
  Definition next = DefinitionOf(state, *set);
  Include(next, members);
  std::vector<std::string> names;
  for (const auto& [name, instance_id] : members) names.push_back(name);
  ASSIGN_OR_RETURN(NodeSet * defined, Define(state, actor, next, "added " + FormatHosts(names)));
  for (const auto& [name, instance_id] : members) {
    Node& node = state.nodes.at(name);
    if (instance_id.empty() || !node.record->instance_unconfirmed()) continue;
    wire::NodeRecord& record = node.record.Edit(state.journal);
    record.clear_instance_unconfirmed();
    if (record.has_fence()) record.mutable_fence()->clear_requested();
  }
  return defined;
}

absl::StatusOr<NodeSet*> RemoveNodes(State& state, const std::string& actor,
                                     const v1::RemoveNodesRequest& request) {
  ASSIGN_OR_RETURN(const NodeSet* set, FindSet(state, request.node_set()));
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ExpandHosts(request.nodes()));
  if (names.empty()) return Invalid("give at least one node");
  Definition next = DefinitionOf(state, *set);
  for (const std::string& name : names) next.members.erase(name);
  return Define(state, actor, next, "removed " + FormatHosts(names));
}

absl::Status DeleteNodeSet(State& state, const std::string& actor,
                           const v1::DeleteNodeSetRequest& request) {
  ASSIGN_OR_RETURN(NodeSet * set, FindSet(state, request.name()));
  for (const std::string& name : set->nodes) RETURN_IF_ERROR(CheckIdle(state.nodes.at(name)));
  if (set->armed()) return Refused("the set ", set->name(), " has an unfinished job");
  RETURN_IF_ERROR(CheckStoreWorks(state));
  SetMembers(state, *set, {}, /*other_provider=*/false);
  state.power.Forget(*set);
  set->record.Erase(state.journal);
  state.sets.erase(request.name());
  AddEvent(state, {.kind = v1::Event::NODE_SET_CHANGED,
                   .node_set = request.name(),
                   .actor = actor,
                   .detail = "deleted"});
  return absl::OkStatus();
}

absl::Status SeatNode(State& state, const v1::EnrollRequest& request, const Enrollment& plan) {
  v1::Member member;
  member.set_name(request.node());
  member.set_instance_id(plan.instance_id);
  const Node* known = Find(state.nodes, request.node());
  if (known == nullptr || known->record->instance_id() != plan.instance_id) {
    v1::AddNodesRequest add;
    add.set_node_set(plan.node_set);
    *add.add_members() = member;
    RETURN_IF_ERROR(AddNodes(state, ActorOf(plan), add).status());
  }
  Node& node = state.nodes.at(request.node());
  if (node.record->instance_unconfirmed() != plan.unconfirmed) {
    node.record.Edit(state.journal).set_instance_unconfirmed(plan.unconfirmed);
  }
  if (request.moving()) TakeOver(state, node);
  return absl::OkStatus();
}

absl::Status CheckSettings(const State& state) {
  for (const auto& [name, set] : state.sets) {
    RETURN_IF_ERROR(CheckHeadServesOneSet(state, DefinitionOf(state, set)));
  }
  return absl::OkStatus();
}

}  // namespace allstop::head
