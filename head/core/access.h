// Tokens, and the keys that they have let in. A request that fails has changed nothing.
#pragma once

#include <string>

#include "allstop/v1/access_service.pb.h"
#include "common/tls/identity.h"
#include "head/core/state.h"

namespace allstop::head {

absl::StatusOr<v1::Token> CreateToken(State& state, const std::string& actor,
                                      const v1::CreateTokenRequest& request,
                                      const std::string& secret);

// Takes in a token that `allstop init` has made, unless it is known or has expired.
void ImportToken(State& state, const wire::TokenRecord& record);

// Whether the token has been revoked or spent.
bool IsVoid(const wire::TokenRecord& record);

// Whether the file that `allstop init` has left should be removed. That of a void token has to go,
// since a head that has lost its store would take it for a new token.
bool IsObsolete(const State& state, const wire::TokenRecord& file);

// Ends the tokens whose time is up by the boot-time clock, and drops those that are long expired.
void ExpireTokens(State& state);

absl::StatusOr<v1::ListTokensResponse> ListTokens(const State& state,
                                                  const v1::ListTokensRequest& request);
absl::StatusOr<v1::Token> RevokeToken(State& state, const std::string& actor,
                                      const v1::RevokeTokenRequest& request);

absl::Status RevokeCertificates(State& state, const std::string& actor,
                                const v1::RevokeCertificatesRequest& request);

// Takes in the revoked keys of a record that was kept outside the store.
void ImportRevocations(State& state, const wire::KeyRecord& kept);

// Fails for a certificate that has been revoked.
absl::Status Vet(const State& state, const Identity& caller);

// Puts a caller's key on record, so that a revocation is for good even if `allstop init` made its
// certificate, or the store has been lost since.
void NoteKey(State& state, const Identity& caller);

// For a node that is about to get an instance id. The machine that was another instance under its
// name is locked out, since a fence would be taken for evidence about it. A node that is connected
// is only having its id corrected.
void OnInstanceNamed(State& state, Node& node, const std::string& instance_id);

// Lets in a key under the holder's name. If it is `exclusive`, all others are revoked.
void AddKey(State& state, const std::string& holder, const std::string& key_id, bool exclusive);
bool HasKey(const State& state, const std::string& holder, const std::string& key_id);

}  // namespace allstop::head
