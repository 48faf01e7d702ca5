#include "head/core/access.h"

#include "common/base/printable.h"
#include "common/model/names.h"
#include "common/model/policy.h"
#include "common/tls/principal.h"
#include "head/core/health.h"
#include "head/core/jobs.h"
#include "head/core/messages.h"
#include "head/core/node_sets.h"
#include "head/core/paginate.h"
#include "head/core/records.h"

namespace allstop::head {
namespace {

// `allstop init` gives it a certificate without the head.
constexpr char kFirstAdmin[] = "admin";
// An expired token is kept this long, in case it is the clock that is wrong.
constexpr absl::Duration kExpiredTokensKept = absl::Hours(24);

absl::Status CheckToken(State& state, const v1::Token& token) {
  const v1::Principal& who = token.principal();
  if (who.role() == v1::Principal::ROLE_UNSPECIFIED || !v1::Principal::Role_IsValid(who.role())) {
    return Invalid("a token needs a role: node, user, viewer or admin");
  }
  if (who.allow_root() && who.role() != v1::Principal::USER) {
    return Invalid("only a user has to be allowed root");
  }
  if (who.role() == v1::Principal::NODE) {
    if (!who.name().empty()) RETURN_IF_ERROR(CheckNodeName(who.name()));
    if (token.node_set().empty()) return Invalid("a token for nodes needs the set that they join");
    return FindSet(state, token.node_set()).status();
  }
  if (!token.node_set().empty()) return Invalid("only a token for nodes has a set");
  if (!CheckNodeName(who.name()).ok()) {
    return Invalid("the token needs its holder's name, such as an account's, not ",
                   Quote(who.name()));
  }
  if (who.name() == kFirstAdmin && who.role() != v1::Principal::ADMIN) {
    return Invalid("the name admin is kept for an admin, whose jobs it owns");
  }
  if (who.name() == "root" && who.role() == v1::Principal::USER && !who.allow_root()) {
    return Invalid("the user root would own root's jobs, so it has to be allowed root");
  }
  return absl::OkStatus();
}

std::string Describe(const v1::Token& token) {
  const v1::Principal& who = token.principal();
  return absl::StrCat(token.reusable() ? "reusable " : "", "token ", token.id(), " for ",
                      who.name().empty() ? "any " : "the ", RoleName(IdentityFor(who).role),
                      who.name().empty() ? "" : " ", who.name(),
                      who.allow_root() ? ", who may be root" : "");
}

bool HasExpired(const State& state, const wire::TokenRecord& record) {
  return state.wall >= FromProto(record.token().expire_time());
}

// Fixed when the head first sees the token unexpired.
BootTime DeadlineOf(State& state, const v1::Token& token) {
  const absl::Duration left = FromProto(token.expire_time()) - state.wall;
  return state.token_deadlines.try_emplace(token.id(), state.boot + left).first->second;
}

bool IsLongExpired(const State& state, const wire::TokenRecord& record) {
  return FromProto(record.token().expire_time()) <= state.aging.Cutoff(kExpiredTokensKept);
}

void AddToken(State& state, const wire::TokenRecord& record) {
  DeadlineOf(state, record.token());
  const v1::Token& token = record.token();
  Save(state, state.tokens[token.id()] = record);
  AddEvent(state, {.kind = v1::Event::TOKEN_CREATED,
                   .node_set = token.node_set(),
                   .actor = token.creator(),
                   .detail = Describe(token)});
}

wire::KeyRecord& KeysOf(State& state, const std::string& holder) {
  wire::KeyRecord& keys = state.keys[holder];
  keys.set_holder(holder);
  return keys;
}

void RevokeAll(wire::KeyRecord& keys) {
  keys.mutable_revoked_key_ids()->MergeFrom(keys.key_ids());
  keys.clear_key_ids();
  keys.set_only_these(true);
}

// Agents serve clients and peers without the head, so they have to know too.
void Publish(State& state, const wire::KeyRecord& keys) {
  Save(state, keys);
  if (!RevokesAny(keys)) return;
  for (auto& [name, set] : state.sets) {
    ++set.roster_version;
    SendRenewals(state, set);
  }
}

std::string WithWhy(const std::string& what, const std::string& reason) {
  return reason.empty() ? what : absl::StrCat(what, ": ", reason);
}

}  // namespace

absl::StatusOr<v1::Token> CreateToken(State& state, const std::string& actor,
                                      const v1::CreateTokenRequest& request,
                                      const std::string& secret) {
  RETURN_IF_ERROR(CheckToken(state, request.token()));
  ASSIGN_OR_RETURN(const absl::Duration ttl,
                   CheckDuration(request.has_ttl() ? request.ttl() : ToProto(absl::Hours(1)),
                                 "token's ttl", absl::Seconds(1), absl::Hours(24 * 365)));
  RETURN_IF_ERROR(CheckStoreWorks(state));
  wire::TokenRecord record;
  v1::Token& token = *record.mutable_token();
  *token.mutable_principal() = request.token().principal();
  token.set_node_set(request.token().node_set());
  token.set_reusable(request.token().reusable());
  *token.mutable_expire_time() = ToProto(state.wall + ttl);
  token.set_creator(actor);
  SetSecret(record, secret);
  AddToken(state, record);
  return token;
}

void ImportToken(State& state, const wire::TokenRecord& record) {
  const v1::Token& token = record.token();
  if (state.tokens.contains(token.id()) || HasExpired(state, record)) return;
  if (!CheckStoreWorks(state).ok()) return;
  AddToken(state, record);
  if (!record.makes_set() || state.sets.contains(token.node_set())) return;
  v1::CreateNodeSetRequest create;
  create.mutable_node_set()->set_name(token.node_set());
  CreateNodeSet(state, token.creator(), create).status().IgnoreError();  // Joining then says so.
}

bool IsVoid(const wire::TokenRecord& record) {
  const v1::Token& token = record.token();
  return token.revoked() || (!token.reusable() && token.use_count() > 0);
}

bool IsObsolete(const State& state, const wire::TokenRecord& file) {
  const wire::TokenRecord* stored = Find(state.tokens, file.token().id());
  return stored == nullptr ? IsLongExpired(state, file) : IsVoid(*stored);
}

void ExpireTokens(State& state) {
  for (auto& [id, record] : state.tokens) {
    if (HasExpired(state, record) || state.boot < DeadlineOf(state, record.token())) continue;
    // The clock was ahead when the token was made, or is behind now.
    *record.mutable_token()->mutable_expire_time() = ToProto(state.wall);
    Save(state, record);
  }
  std::erase_if(state.tokens, [&](const auto& entry) {
    if (!IsLongExpired(state, entry.second)) return false;
    DeleteRecord(state, entry.second);
    state.token_deadlines.erase(entry.first);
    return true;
  });
}

absl::StatusOr<v1::ListTokensResponse> ListTokens(const State& state,
                                                  const v1::ListTokensRequest& request) {
  v1::ListTokensResponse response;
  const auto take = [&](const wire::TokenRecord& record) {
    if (HasExpired(state, record)) return false;
    *response.add_tokens() = record.token();
    return true;
  };
  ASSIGN_OR_RETURN(*response.mutable_next_page_token(), Paginate(state.tokens, request, take));
  return response;
}

absl::StatusOr<v1::Token> RevokeToken(State& state, const std::string& actor,
                                      const v1::RevokeTokenRequest& request) {
  RETURN_IF_ERROR(CheckReason(request.reason()));
  wire::TokenRecord* record = Find(state.tokens, request.id());
  if (record == nullptr) {
    return absl::NotFoundError("no token has that id; `allstop token list` shows them");
  }
  v1::Token& token = *record->mutable_token();
  if (token.revoked()) return token;
  token.set_revoked(true);
  Save(state, *record);
  AddEvent(state, {.kind = v1::Event::TOKEN_REVOKED,
                   .node_set = token.node_set(),
                   .actor = actor,
                   .detail = WithWhy(Describe(token), request.reason())});
  return token;
}

absl::Status RevokeCertificates(State& state, const std::string& actor,
                                const v1::RevokeCertificatesRequest& request) {
  RETURN_IF_ERROR(CheckReason(request.reason()));
  const bool node = request.has_node();
  const std::string& name = node ? request.node() : request.client();
  if (name.empty()) return Invalid("give the name of a client or a node");
  if (!node && name == actor) return Refused("you would lock yourself out; ask another admin");
  const std::string holder = Identity{node ? Role::kNode : Role::kUser, name}.holder();
  RETURN_IF_ERROR(CheckNodeName(name));
  if (!request.force() && !state.keys.contains(holder) &&
      !(node ? state.nodes.contains(name) : name == kFirstAdmin)) {
    return absl::NotFoundError(absl::StrCat("the head knows of no certificate for the ",
                                            node ? "node " : "client ", Quote(name),
                                            "; if a backup was restored, use --force"));
  }
  wire::KeyRecord& keys = KeysOf(state, holder);
  if (keys.only_these() && keys.key_ids().empty()) return absl::OkStatus();
  RevokeAll(keys);
  Publish(state, keys);
  AddEvent(state, {.kind = v1::Event::CERTIFICATES_REVOKED,
                   .nodes = request.node(),
                   .actor = actor,
                   .detail = WithWhy("those of " + name, request.reason())});
  return absl::OkStatus();
}

void ImportRevocations(State& state, const wire::KeyRecord& kept) {
  wire::KeyRecord& keys = KeysOf(state, kept.holder());
  const int known = keys.revoked_key_ids_size();
  for (const std::string& id : kept.revoked_key_ids()) {
    if (std::ranges::count(keys.revoked_key_ids(), id) == 0) keys.add_revoked_key_ids(id);
  }
  if (keys.revoked_key_ids_size() > known) Publish(state, keys);
}

absl::Status Vet(const State& state, const Identity& caller) {
  const wire::KeyRecord* keys = Find(state.keys, caller.holder());
  return keys == nullptr ? absl::OkStatus() : CheckNotRevoked(*keys, caller);
}

void NoteKey(State& state, const Identity& caller) {
  AddKey(state, caller.holder(), caller.key_id, /*exclusive=*/false);
}

void OnInstanceNamed(State& state, Node& node, const std::string& instance_id) {
  if (instance_id == node.name() && !state.keys.contains("node/" + node.name())) return;
  wire::KeyRecord& keys = KeysOf(state, "node/" + node.name());
  const bool stated = instance_id != node.name();
  if (stated && !keys.instance_id().empty() && keys.instance_id() != instance_id &&
      !keys.key_ids().empty() && !IsLive(state, node)) {
    RevokeAll(keys);
    CloseLink(state, node, absl::UnauthenticatedError(node.name() + " is now another instance"));
    AddEvent(state, {.kind = v1::Event::CERTIFICATES_REVOKED,
                     .nodes = node.name(),
                     .detail = absl::StrCat("those of the instance ", keys.instance_id(), ": ",
                                            node.name(), " is now ", instance_id)});
  }
  if (stated) keys.set_instance_id(instance_id);
  keys.set_vacant(keys.key_ids().empty());
  Save(state, keys);  // The set's roster is about to be sent anyway.
}

void AddKey(State& state, const std::string& holder, const std::string& key_id, bool exclusive) {
  if (HasKey(state, holder, key_id)) return;
  wire::KeyRecord& keys = KeysOf(state, holder);
  if (exclusive) RevokeAll(keys);
  keys.add_key_ids(key_id);
  keys.set_vacant(false);
  Publish(state, keys);
}

bool HasKey(const State& state, const std::string& holder, const std::string& key_id) {
  const wire::KeyRecord* keys = Find(state.keys, holder);
  return keys != nullptr && std::count(keys->key_ids().begin(), keys->key_ids().end(), key_id) > 0;
}

}  // namespace allstop::head
