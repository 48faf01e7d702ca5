// Between the API's and the store's messages, and what certificates say.
#pragma once

#include <algorithm>
#include <string>

#include "absl/strings/ascii.h"
#include "allstop/internal/v1/access.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/model/identity.h"

namespace allstop {

// The role has to be a known one.
inline Identity IdentityFor(const v1::Principal& principal) {
  const std::string role = absl::AsciiStrToLower(v1::Principal::Role_Name(principal.role()));
  return {ParseRole(role).value_or(Role::kStranger), principal.name(), principal.allow_root()};
}

inline bool RevokesAny(const wire::KeyRecord& keys) {
  return keys.only_these() || !keys.revoked_key_ids().empty();
}

inline absl::Status CheckNotRevoked(const wire::KeyRecord& keys, const Identity& caller) {
  const auto has_key = [&](const Repeated<std::string>& ids) {
    return std::find(ids.begin(), ids.end(), caller.key_id) != ids.end();
  };
  if (keys.holder() != caller.holder() ||
      ((!keys.only_these() || has_key(keys.key_ids())) && !has_key(keys.revoked_key_ids()))) {
    return absl::OkStatus();
  }
  return absl::UnauthenticatedError("this certificate of " + caller.name + " has been revoked");
}

inline constexpr char kKeyRevoked[] = "KEY_REVOKED";
inline constexpr size_t kTokenIdLength = 12;

// Whether the token has been revoked or spent.
inline bool IsVoid(const wire::TokenRecord& record) {
  const v1::Token& token = record.token();
  return token.revoked() || (!token.reusable() && token.use_count() > 0);
}

// Gives the record the SHA-256 of its secret, and the id that follows from it.
inline void SetDigest(wire::TokenRecord& record, const std::string& digest) {
  record.set_digest(digest);
  record.mutable_token()->set_id(record.digest().substr(0, kTokenIdLength));
}

}  // namespace allstop
