#include "head/core/enrollment.h"

#include "common/model/names.h"
#include "common/power/provider.h"
#include "common/tls/principal.h"
#include "head/core/access.h"
#include "head/core/health.h"
#include "head/core/jobs.h"
#include "head/core/node_sets.h"
#include "head/core/operations.h"
#include "head/core/records.h"

namespace allstop::head {
namespace {

absl::StatusOr<const wire::TokenRecord*> FindUsable(const State& state, const std::string& secret) {
  const std::string digest = Sha256(secret);
  const wire::TokenRecord* record = Find(state.tokens, digest.substr(0, kTokenIdLength));
  const auto refuse = [](const char* why) {
    return absl::UnauthenticatedError(
        absl::StrCat("the token ", why, "; an admin makes another with `allstop token create`"));
  };
  if (record == nullptr || record->digest() != digest) return refuse("is unknown or has expired");
  if (record->token().revoked()) return refuse("has been revoked");
  if (state.wall >= FromProto(record->token().expire_time())) return refuse("has expired");
  return record;
}

// Whoever has a name speaks for its parts, and its instance is what the fallback powers off.
absl::Status PlanNode(const State& state, const wire::TokenRecord& record,
                      const v1::EnrollRequest& request, bool known_key, Enrollment& plan) {
  const std::string& name = request.node();
  const NodeSet* set = Find(state.sets, plan.node_set);
  if (set == nullptr) return Refused("the token's node set, ", plan.node_set, ", does not exist");
  const Node* node = Find(state.nodes, name);
  if (node != nullptr && SetOf(state, *node) == nullptr) node = nullptr;
  if (node != nullptr && SetOf(state, *node) != set) {
    return absl::AlreadyExistsError(
        absl::StrCat("the name ", name, " is taken, in the set ", node->record.node_set()));
  }
  plan.instance_id = request.instance_id();
  if (plan.instance_id.empty())
    plan.instance_id = node == nullptr ? name : node->record.instance_id();
  RETURN_IF_ERROR(CheckInstanceId(plan.instance_id));

  const wire::KeyRecord* keys = Find(state.keys, "node/" + name);
  const bool had_machine =
      keys != nullptr ? !keys->vacant() : node != nullptr && node->record.has_incarnation();
  plan.replaces = had_machine && !known_key;
  const bool named = !record.token().principal().name().empty();
  const bool same_instance = node != nullptr && node->record.instance_id() == plan.instance_id;
  // Anyone can show a public key.
  if (known_key && node != nullptr && !same_instance) {
    return Refused(name, " is the instance ", node->record.instance_id(),
                   "; an admin changes that with `allstop set update`");
  }
  if (plan.replaces && node != nullptr) {
    const bool off = power::IsOff(node->record.power());
    // A machine that was set up afresh shows who it is through its provider.
    const bool provable = same_instance && !set->record.provider().empty();
    if (IsLive(state, *node) || !(named || off || provable)) {
      return absl::AlreadyExistsError(absl::StrCat(
          "another machine has the name ", name, ". To replace it, stop its agent, and remove it ",
          "from the set or make a token with `--name ", name, "`"));
    }
  }
  plan.declared = same_instance && !plan.replaces;
  if (!plan.declared || !(named || known_key)) plan.provider = set->record.provider();
  return absl::OkStatus();
}

absl::Status Seat(State& state, const std::string& actor, const v1::EnrollRequest& request,
                  const Enrollment& plan) {
  v1::Member member;
  member.set_name(request.node());
  member.set_instance_id(plan.instance_id);
  const Node* known = Find(state.nodes, request.node());
  if (known == nullptr || known->record.instance_id() != plan.instance_id) {
    v1::AddNodesRequest add;
    add.set_node_set(plan.node_set);
    *add.add_members() = member;
    RETURN_IF_ERROR(AddNodes(state, actor, add).status());
  }
  if (request.moving()) TakeOver(state, state.nodes.at(request.node()));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Enrollment> PlanEnrollment(const State& state, const v1::EnrollRequest& request,
                                          const std::string& key_id) {
  ASSIGN_OR_RETURN(const wire::TokenRecord* record, FindUsable(state, request.secret()));
  const v1::Token& token = record->token();
  Enrollment plan{.token_id = token.id(),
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
  const bool known_key = HasKey(state, holder, key_id);
  const bool repeat = known_key && record->last_key_id() == key_id &&
                      record->last_name() == plan.principal.name() &&
                      (!for_node || state.nodes.contains(request.node()));
  if (!token.reusable() && token.use_count() > 0 && !repeat) {
    return absl::UnauthenticatedError("the token is spent; it was for one use");
  }
  if (const wire::KeyRecord* keys = Find(state.keys, holder)) {
    const auto& revoked = keys->revoked_key_ids();
    if (std::count(revoked.begin(), revoked.end(), key_id) > 0) {
      return WithReason(absl::PermissionDeniedError("that key has been revoked"), kKeyRevoked);
    }
  }
  if (for_node) RETURN_IF_ERROR(PlanNode(state, *record, request, known_key, plan));
  RETURN_IF_ERROR(CheckStoreWorks(state));
  return plan;
}

absl::Status Enroll(State& state, const v1::EnrollRequest& request, const std::string& key_id,
                    const Enrollment& plan, const std::string& caller_host) {
  wire::TokenRecord& record = state.tokens.at(plan.token_id);
  v1::Token& token = *record.mutable_token();
  const std::string actor = "token:" + token.id();
  if (!request.node().empty()) RETURN_IF_ERROR(Seat(state, actor, request, plan));
  const Identity identity = IdentityFor(plan.principal);
  AddKey(state, identity.holder(), key_id, /*exclusive=*/plan.replaces);
  if (record.last_key_id() == key_id && record.last_name() == identity.name)
    return absl::OkStatus();
  token.set_use_count(token.use_count() + 1);
  record.set_last_key_id(key_id);
  record.set_last_name(identity.name);
  Save(state, record);
  AddEvent(state, {.kind = v1::Event::ENROLLED,
                   .node_set = plan.node_set,
                   .nodes = request.node(),
                   .actor = actor,
                   .detail = absl::StrCat("the ", RoleName(identity.role), " ", identity.name,
                                          ", from ", caller_host)});
  return absl::OkStatus();
}

}  // namespace allstop::head
