#pragma once

#include <map>
#include <string>

#include "allstop/internal/v1/access.pb.h"
#include "allstop/v1/access_service.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/base/time.h"
#include "common/model/records.h"
#include "common/model/stored.h"
#include "head/core/shared/state.h"

namespace allstop::head {

inline constexpr char kTokenPrefix[] = "token/";

// `allstop init` gives this admin a certificate without the head.
inline constexpr char kFirstAdmin[] = "admin";

// The tokens that can be traded for certificates. Only the digests of their secrets are kept.
class Tokens {
 public:
  explicit Tokens(SharedState& state) : state_(state) {}

  absl::Status Load(const Records& records);

  absl::StatusOr<v1::Token> Create(const std::string& actor, const v1::CreateTokenRequest& request,
                                   const std::string& digest);

  // Takes in a token that `allstop init` has made, unless it is known or has expired. Returns
  // whether it did.
  bool Import(const wire::TokenRecord& record);

  // Whether the file that `allstop init` has left should be removed. That of a void token has to
  // go, since a head that has lost its store would take it for a new token.
  bool IsObsolete(const wire::TokenRecord& file) const;

  // Fails if the token is unknown, revoked or expired. It may be spent.
  absl::StatusOr<const wire::TokenRecord*> FindUsable(const std::string& digest) const;

  // Counts a use, unless it repeats the last one. Returns whether it did.
  bool Use(const std::string& id, const std::string& key_id, const std::string& name);

  absl::StatusOr<v1::ListTokensResponse> List(const v1::ListTokensRequest& request) const;
  absl::StatusOr<v1::Token> Revoke(const std::string& actor, const v1::RevokeTokenRequest& request);

  // Ends the tokens whose time is up by the boot-time clock, and drops those that are long expired.
  void Expire();

 private:
  void Add(const wire::TokenRecord& record);
  // It is fixed when the head first sees the token unexpired.
  BootTime DeadlineOf(const v1::Token& token);

  SharedState& state_;
  // By id.
  std::map<std::string, Stored<wire::TokenRecord>> tokens_;
  // By id: when a token expires, whatever becomes of the wall clock meanwhile.
  std::map<std::string, BootTime> deadlines_;
};

}  // namespace allstop::head
