#include "head/core/node_sets.h"

#include "absl/strings/str_join.h"
#include "common/base/printable.h"
#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/model/policy.h"
#include "head/core/access.h"
#include "head/core/fences.h"
#include "head/core/jobs.h"
#include "head/core/messages.h"
#include "head/core/records.h"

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
  Definition definition{set.name(), set.record.provider(), set.policy()};
  for (const std::string& name : set.nodes) {
    definition.members[name] = state.nodes.at(name).record.instance_id();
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
  if (set.provider.empty() && PowersOff(set.policy)) {
    return Invalid("the fallback ",
                   ChoiceName(v1::FallbackPolicy::Action_Name(set.policy.action())),
                   " needs a provider");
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
    if (other->record.provider() == set.provider) by_instance[node.record.instance_id()] = name;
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
  if (node.record.has_fence()) return Refused(node.name(), " is being fenced");
  if (node.open_jobs.empty()) return absl::OkStatus();
  return Refused(node.name(), " has a part of the unfinished job ", *node.open_jobs.begin(),
                 "; cancel it first");
}

// Evidence and fences go by provider and instance id, so those cannot change under a part.
absl::Status CheckTransition(const State& state, const NodeSet& set, const Definition& next) {
  const bool other_provider =
      !set.record.provider().empty() && set.record.provider() != next.provider;
  for (const std::string& name : set.nodes) {
    const Node& node = state.nodes.at(name);
    const std::string* instance_id = Find(next.members, name);
    if (other_provider || instance_id == nullptr || *instance_id != node.record.instance_id()) {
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
  node.record.clear_node_set();
  Save(state, node);
  set.nodes.erase(name);
  state.nodes.erase(name);
}

void SetMembers(State& state, NodeSet& set, const Members& members, bool other_provider) {
  for (const std::string& name : std::set(set.nodes)) {
    if (!members.contains(name)) Expel(state, set, name);
  }
  for (const auto& [name, instance_id] : members) {
    Node& node = NodeNamed(state, name);
    if (set.nodes.insert(name).second) {
      node.last_heard = state.now();
      // It may have joined the set after the backup.
      if (state.record.from_backup() && node.link == 0) node.record.set_unaccounted(true);
    }
    if (node.record.instance_id() == instance_id && !other_provider) continue;
    if (node.record.instance_id() != instance_id) OnInstanceNamed(state, node, instance_id);
    node.record.set_node_set(set.name());
    node.record.set_instance_id(instance_id);
    node.record.set_power(node.link == 0 ? v1::Node::POWER_UNSPECIFIED : v1::Node::ON);
    node.record.set_provider_doubted(false);
    node.record.set_relaunched(false);
    node.record.set_seen_off(false);
    node.power = {.call_time = node.power.call_time};
    node.ForgetTrouble();
    Save(state, node);
  }
  ++set.roster_version;
}

void SetPolicy(State& state, NodeSet& set, const v1::FallbackPolicy& policy, bool drop_fences) {
  const bool shorter = FromProto(policy.lease()) < FromProto(set.policy().lease()) ||
                       FromProto(policy.ack_timeout()) < FromProto(set.policy().ack_timeout());
  *set.record.mutable_policy() = policy;
  for (const std::string& name : set.nodes) {
    Node& node = state.nodes.at(name);
    if (shorter) node.last_heard = state.now();  // Its heartbeats were paced for the old times.
    if (!drop_fences) continue;
    node.power.check_error.clear();
    if (node.record.has_fence()) DropFence(state, node, "the fallback is now kill-jobs");
  }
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

  NodeSet& set = state.sets[next.name];
  set.record.set_name(next.name);
  const bool other_provider = set.record.provider() != next.provider;
  set.record.set_provider(next.provider);
  SetMembers(state, set, next.members, other_provider);
  SetPolicy(state, set, next.policy, next.drop_fences);
  set.next_check = state.now();
  AnnounceTerms(state, set);
  AddEvent(
      state,
      {.kind = v1::Event::NODE_SET_CHANGED, .node_set = next.name, .actor = actor, .detail = what});
  return &set;
}

absl::Status ChooseAction() {
  return Invalid("a set with a provider has to choose its fallback: kill-jobs, stop or terminate");
}

}  // namespace

absl::StatusOr<NodeSet*> FindSet(State& state, const std::string& name) {
  RETURN_IF_ERROR(CheckNodeSetName(name));
  if (NodeSet* set = Find(state.sets, name)) return set;
  return absl::NotFoundError(absl::StrCat("no such node set: ", name));
}

absl::StatusOr<std::vector<std::string>> MembersNamed(const NodeSet& set,
                                                      const Repeated<std::string>& ranges) {
  ASSIGN_OR_RETURN(std::vector<std::string> names, ExpandHosts(ranges));
  for (const std::string& name : names) {
    if (!set.nodes.contains(name)) {
      return absl::NotFoundError(absl::StrCat("the set ", set.name(), " has no node ", name));
    }
  }
  return names;
}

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
  if (set->record.provider().empty() && !next.provider.empty() &&
      request.policy().action() == v1::FallbackPolicy::ACTION_UNSPECIFIED) {
    return ChooseAction();
  }
  return Define(state, actor, next,
                absl::StrCat("updated: provider: ", Quote(next.provider), " ",
                             next.policy.ShortDebugString()));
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
  return Define(state, actor, next, "added " + FormatHosts(names));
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
  state.sets.erase(request.name());
  DeleteSetRecord(state, request.name());
  AddEvent(state, {.kind = v1::Event::NODE_SET_CHANGED,
                   .node_set = request.name(),
                   .actor = actor,
                   .detail = "deleted"});
  return absl::OkStatus();
}

void AnnounceTerms(State& state, NodeSet& set) {
  set.record.set_terms_version(set.record.terms_version() + 1);
  Save(state, set);
  SendRenewals(state, set);
}

absl::Status CheckSettings(const State& state) {
  for (const auto& [name, set] : state.sets) {
    RETURN_IF_ERROR(CheckHeadServesOneSet(state, DefinitionOf(state, set)));
  }
  return absl::OkStatus();
}

}  // namespace allstop::head
