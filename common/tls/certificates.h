// Making and reading certificates. Keys are ECDSA P-256, and everything is passed as PEM.
#pragma once

#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/model/identity.h"

namespace allstop {

inline constexpr absl::Duration kUsualLifetime = absl::Hours(24 * 90);

// Clients check a server's certificate against these names rather than against its address, so
// that addresses can change and no node can pass for the head or for another node.
inline constexpr char kHeadServerName[] = "head.allstop.internal";
inline constexpr char kAnyAgentServerName[] = "agent.allstop.internal";
std::string NodeServerName(absl::string_view node);

// In PEM.
struct TlsMaterial {
  std::string ca;
  std::string certificate;
  std::string key;
};

struct KeyPair {
  std::string certificate;
  std::string key;
};

absl::StatusOr<std::string> CreateKey();
absl::StatusOr<std::string> PublicKeyOf(absl::string_view key);

// As in Identity. Fails for any other kind of key.
absl::StatusOr<std::string> KeyIdOf(absl::string_view public_key);

absl::StatusOr<KeyPair> CreateAuthority();

// `hosts` are DNS names or IP addresses to add to the server names that the role implies. The
// head's certificate is followed by the CA's, for those who know only its pin.
absl::StatusOr<std::string> IssueCertificate(const KeyPair& authority, const Identity& identity,
                                             absl::string_view public_key, absl::Duration lifetime,
                                             const std::vector<std::string>& hosts = {});

// The same certificate for a new lifetime. It has to be the authority's, and may have expired.
absl::StatusOr<std::string> ReissueCertificate(const KeyPair& authority,
                                               absl::string_view certificate,
                                               absl::Duration lifetime);

// The same, for a certificate of any CA. The caller vouches for it.
absl::StatusOr<std::string> MoveCertificate(const KeyPair& authority, absl::string_view certificate,
                                            absl::Duration lifetime);

// A file of CAs has two while one replaces the other, with the new one last.
std::vector<std::string> SplitCertificates(absl::string_view certificates);

// As in Identity, for each of the CAs.
std::vector<std::string> AuthorityIdsOf(absl::string_view authorities);

absl::StatusOr<Identity> IdentityOf(absl::string_view certificate);

// Of any certificate, also one that is not Allstop's.
absl::StatusOr<absl::Time> ExpiryOf(absl::string_view certificate);

// Whether the holder should ask for a renewal. A clock that is far behind the issuer's would let
// the certificate expire unnoticed, so by such a clock it always should.
bool MayBeDue(const Identity& identity, absl::Time now);

// Fails unless one of the CAs signed the certificate, it is valid now, and the key is its own.
absl::Status CheckMaterial(const TlsMaterial& material);

// The SHA-256 of a certificate, whatever the layout of its PEM. Empty if it is none.
std::string PinOf(absl::string_view certificate);

// In hexadecimal.
std::string Sha256(absl::string_view bytes);

}  // namespace allstop
