#include "head/core/access/enrollment.h"

#include <algorithm>

#include "common/base/find.h"
#include "common/model/identity.h"
#include "common/model/names.h"
#include "common/model/policy.h"
#include "common/model/power.h"
#include "common/model/principal.h"
#include "head/core/access/keys.h"
#include "head/core/access/tokens.h"
#include "head/core/shared/nodes.h"

namespace allstop::head {
namespace {

// Whoever has a name speaks for its parts, and its instance is what the fallback powers off.
absl::Status PlanNode(const SharedState& state, const wire::TokenRecord& record,
                      const wire::KeyRecord* keys, const v1::EnrollRequest& request, bool known_key,
                      const std::string& caller_host, Enrollment& plan) {
  const std::string& name = request.node();
  const NodeSet* set = Find(state.sets, plan.node_set);
  if (set == nullptr) return Refused("the token's node set, ", plan.node_set, ", does not exist");
  const Node* node = Find(state.nodes, name);
  if (node != nullptr && SetOf(state, *node) == nullptr) node = nullptr;
  if (node != nullptr && SetOf(state, *node) != set) {
    return absl::AlreadyExistsError(
        absl::StrCat("the name ", name, " is taken, in the set ", node->record->node_set()));
  }
  if (request.runs_head() && PowersOff(set->policy()) && state.sets.size() > 1) {
    return Refused("the set ", set->name(), " may power this machine off, and the head that runs ",
                   "on it serves other sets too");
  }
  plan.policy = set->policy();
  plan.instance_id = request.instance_id();
  if (plan.instance_id.empty())
    plan.instance_id = node == nullptr ? name : node->record->instance_id();
  RETURN_IF_ERROR(CheckInstanceId(plan.instance_id));

  const bool had_machine =
      keys != nullptr ? !keys->vacant() : node != nullptr && node->record->has_incarnation();
  plan.replaces = had_machine && !known_key;
  const bool named = !record.token().principal().name().empty();
  const bool same_instance = node != nullptr && node->record->instance_id() == plan.instance_id;
  // Anyone can show a node's public key, so a known key must not be enough to change its instance.
  // But a node that has never had an id may get one, if both the head and the provider know the
  // caller's address as that machine's.
  if (known_key && node != nullptr && !same_instance) {
    if (node->record->instance_id() != name || set->record->provider().empty() ||
        !node->record->address().starts_with(caller_host + ":")) {
      return Refused(name, " is the instance ", node->record->instance_id(),
                     "; an admin changes that with `allstop set update ", set->name(),
                     " --add-nodes ", name, "=", plan.instance_id, "`");
    }
    plan.needs_proof = true;
  }
  if (plan.replaces && node != nullptr) {
    plan.needs_proof = !named && !power::IsOff(node->record->power());
    // A machine that was set up afresh shows who it is through its provider.
    const bool provable = same_instance && !set->record->provider().empty();
    if (IsLive(state, *node) || (plan.needs_proof && !provable)) {
      return absl::AlreadyExistsError(absl::StrCat(
          "another machine has the name ", name, ". To replace it, stop its agent, and remove it ",
          "from the set or make a token with `--name ", name, "`"));
    }
  }
  plan.declared = same_instance && !plan.replaces && !node->record->instance_unconfirmed();
  if (!plan.declared || !(named || known_key)) plan.provider = set->record->provider();
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Enrollment> PlanEnrollment(const SharedState& state, const Tokens& tokens,
                                          const Keys& keys, const v1::EnrollRequest& request,
                                          const std::string& digest, const std::string& key_id,
                                          const std::string& caller_host) {
  ASSIGN_OR_RETURN(const wire::TokenRecord* record, tokens.FindUsable(digest));
  const v1::Token& token = record->token();
  Enrollment plan{.token_id = token.id(),
                  .key_id = key_id,
                  .spends = !token.reusable(),
                  .principal = token.principal(),
                  .node_set = token.node_set()};
  const bool for_node = plan.principal.role() == v1::Principal::NODE;
  if (for_node == request.node().empty()) {
    return absl::PermissionDeniedError(for_node
                                           ? "the token is for a node; use `allstop join`"
                                           : "the token is not for a node; use `allstop login`");
  }
  if (for_node) {
    RETURN_IF_ERROR(CheckNodeName(request.node()));
    if (!plan.principal.name().empty() && plan.principal.name() != request.node()) {
      return absl::PermissionDeniedError(absl::StrCat("the token is for the node ",
                                                      plan.principal.name(), ", not ",
                                                      request.node(), "; see --name"));
    }
    plan.principal.set_name(request.node());
  }

  const std::string holder = IdentityFor(plan.principal).holder();
  const bool known_key = keys.HasKey(holder, key_id);
  const bool repeat = known_key && record->last_key_id() == key_id &&
                      record->last_name() == plan.principal.name() &&
                      (!for_node || state.nodes.contains(request.node()));
  if (!token.reusable() && token.use_count() > 0 && !repeat) {
    return absl::UnauthenticatedError("the token is spent; it was for one use");
  }
  if (const wire::KeyRecord* known = keys.Of(holder)) {
    const auto& revoked = known->revoked_key_ids();
    if (std::count(revoked.begin(), revoked.end(), key_id) > 0) {
      return WithReason(absl::PermissionDeniedError("that key has been revoked"), kKeyRevoked);
    }
  }
  if (for_node)
    RETURN_IF_ERROR(
        PlanNode(state, *record, keys.Of(holder), request, known_key, caller_host, plan));
  RETURN_IF_ERROR(CheckStoreWorks(state));
  return plan;
}

void CompleteEnrollment(SharedState& state, Tokens& tokens, Keys& keys, const Enrollment& plan,
                        const std::string& caller_host) {
  const Identity identity = IdentityFor(plan.principal);
  keys.AddKey(identity.holder(), plan.key_id, /*exclusive=*/plan.replaces);
  if (!tokens.Use(plan.token_id, plan.key_id, identity.name)) return;
  AddEvent(state, {.kind = v1::Event::ENROLLED,
                   .node_set = plan.node_set,
                   .nodes = identity.role == Role::kNode ? identity.name : "",
                   .actor = ActorOf(plan),
                   .detail = absl::StrCat("the ", RoleName(identity.role), " ", identity.name,
                                          ", from ", caller_host)});
}

}  // namespace allstop::head
