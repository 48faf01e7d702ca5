#include "head/core/access/tokens.h"

#include "common/base/find.h"
#include "common/base/printable.h"
#include "common/model/identity.h"
#include "common/model/names.h"
#include "common/model/policy.h"
#include "common/model/principal.h"
#include "common/model/stored.h"
#include "head/core/shared/nodes.h"
#include "head/core/types/paginate.h"

namespace allstop::head {
namespace {

// An expired token is kept this long, in case it is the clock that is wrong.
constexpr absl::Duration kExpiredTokensKept = absl::Hours(24);

absl::Status CheckToken(const SharedState& state, const v1::Token& token) {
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
    return CheckSetExists(state, token.node_set());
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

bool HasExpired(const SharedState& state, const wire::TokenRecord& record) {
  return state.wall >= FromProto(record.token().expire_time());
}

bool IsLongExpired(const SharedState& state, const wire::TokenRecord& record) {
  return FromProto(record.token().expire_time()) <= state.aging.Cutoff(kExpiredTokensKept);
}

}  // namespace

absl::Status Tokens::Load(const Records& records) {
  return ForEachRecord<wire::TokenRecord>(records, kTokenPrefix, [&](const auto& record) {
    const std::string& id = record.token().id();
    return tokens_.try_emplace(id, kTokenPrefix + id, record).second;
  });
}

bool Tokens::Import(const wire::TokenRecord& record) {
  if (tokens_.contains(record.token().id()) || HasExpired(state_, record) ||
      !CheckStoreWorks(state_).ok()) {
    return false;
  }
  Add(record);
  return true;
}

bool Tokens::IsObsolete(const wire::TokenRecord& file) const {
  const Stored<wire::TokenRecord>* stored = Find(tokens_, file.token().id());
  return stored == nullptr ? IsLongExpired(state_, file) : IsVoid(**stored);
}

absl::StatusOr<const wire::TokenRecord*> Tokens::FindUsable(const std::string& digest) const {
  const auto refuse = [](const char* why) {
    return absl::UnauthenticatedError(
        absl::StrCat("the token ", why, "; an admin makes another with `allstop token create`"));
  };
  const Stored<wire::TokenRecord>* stored = Find(tokens_, digest.substr(0, kTokenIdLength));
  if (stored == nullptr || (*stored)->digest() != digest)
    return refuse("is unknown or has expired");
  const wire::TokenRecord& record = **stored;
  if (record.token().revoked()) return refuse("has been revoked");
  if (HasExpired(state_, record)) return refuse("has expired");
  return &record;
}

bool Tokens::Use(const std::string& id, const std::string& key_id, const std::string& name) {
  Stored<wire::TokenRecord>& stored = tokens_.at(id);
  if (stored->last_key_id() == key_id && stored->last_name() == name) return false;
  wire::TokenRecord& record = stored.Edit(state_.journal);
  record.mutable_token()->set_use_count(record.token().use_count() + 1);
  record.set_last_key_id(key_id);
  record.set_last_name(name);
  return true;
}

absl::StatusOr<v1::Token> Tokens::Create(const std::string& actor,
                                         const v1::CreateTokenRequest& request,
                                         const std::string& digest) {
  RETURN_IF_ERROR(CheckToken(state_, request.token()));
  ASSIGN_OR_RETURN(const absl::Duration ttl,
                   CheckDuration(request.has_ttl() ? request.ttl() : ToProto(absl::Hours(1)),
                                 "token's ttl", absl::Seconds(1), absl::Hours(24 * 365)));
  RETURN_IF_ERROR(CheckStoreWorks(state_));
  wire::TokenRecord record;
  v1::Token& token = *record.mutable_token();
  *token.mutable_principal() = request.token().principal();
  token.set_node_set(request.token().node_set());
  token.set_reusable(request.token().reusable());
  *token.mutable_expire_time() = ToProto(state_.wall + ttl);
  token.set_creator(actor);
  SetDigest(record, digest);
  Add(record);
  return token;
}

absl::StatusOr<v1::ListTokensResponse> Tokens::List(const v1::ListTokensRequest& request) const {
  v1::ListTokensResponse response;
  const auto take = [&](const Stored<wire::TokenRecord>& record) {
    if (HasExpired(state_, *record)) return false;
    *response.add_tokens() = record->token();
    return true;
  };
  ASSIGN_OR_RETURN(*response.mutable_next_page_token(), Paginate(tokens_, request, take));
  return response;
}

absl::StatusOr<v1::Token> Tokens::Revoke(const std::string& actor,
                                         const v1::RevokeTokenRequest& request) {
  RETURN_IF_ERROR(CheckReason(request.reason()));
  Stored<wire::TokenRecord>* record = Find(tokens_, request.id());
  if (record == nullptr) {
    return absl::NotFoundError("no token has that id; `allstop token list` shows them");
  }
  const v1::Token& token = (*record)->token();
  if (token.revoked()) return token;
  record->Edit(state_.journal).mutable_token()->set_revoked(true);
  AddEvent(state_, {.kind = v1::Event::TOKEN_REVOKED,
                    .node_set = token.node_set(),
                    .actor = actor,
                    .detail = absl::StrCat(Describe(token), request.reason().empty() ? "" : ": ",
                                           request.reason())});
  return token;
}

void Tokens::Expire() {
  for (auto entry = tokens_.begin(); entry != tokens_.end();) {
    auto& [id, record] = *entry;
    if (!HasExpired(state_, *record) && state_.boot >= DeadlineOf(record->token())) {
      // The clock was ahead when the token was made, or is behind now.
      *record.Edit(state_.journal).mutable_token()->mutable_expire_time() = ToProto(state_.wall);
    }
    if (!IsLongExpired(state_, *record)) {
      ++entry;
      continue;
    }
    record.Erase(state_.journal);
    deadlines_.erase(id);
    entry = tokens_.erase(entry);
  }
}

void Tokens::Add(const wire::TokenRecord& record) {
  DeadlineOf(record.token());
  const v1::Token& token = record.token();
  tokens_.try_emplace(token.id(), kTokenPrefix + token.id()).first->second.Edit(state_.journal) =
      record;
  AddEvent(state_, {.kind = v1::Event::TOKEN_CREATED,
                    .node_set = token.node_set(),
                    .actor = token.creator(),
                    .detail = Describe(token)});
}

BootTime Tokens::DeadlineOf(const v1::Token& token) {
  const absl::Duration left = FromProto(token.expire_time()) - state_.wall;
  return deadlines_.try_emplace(token.id(), state_.boot + left).first->second;
}

}  // namespace allstop::head
