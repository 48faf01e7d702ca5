#pragma once

#include <string>
#include <vector>

#include "allstop/internal/v1/access.pb.h"
#include "common/base/protos.h"
#include "common/config/config.h"
#include "common/tls/identity.h"

namespace allstop::head {

// The CA's key, with the table [authority] of the head's config file.
class Authority {
 public:
  explicit Authority(const Config& table);

  // Reads the key, and that of any CA which is replacing this one. The head has to trust both.
  absl::Status Open(const TlsFiles& tls);

  const std::string& listen() const { return listen_; }
  absl::Duration lifetime() const { return lifetime_; }
  std::string pin() const { return PinOf(keys_.certificate); }

  // What everyone is to trust, in PEM.
  std::string certificates() const { return keys_.certificate + next_.certificate; }

  // Both sign with the new CA, if there is one. Only the head's own certificate stays with the old
  // one, which some may still trust alone.
  absl::StatusOr<std::string> Issue(const Identity& identity, const std::string& public_key) const {
    return IssueCertificate(issuer(), identity, public_key, lifetime_);
  }
  absl::StatusOr<std::string> Reissue(const std::string& certificate) const;

  // The rest block on the disk, and log their failures.

  // For the head's own certificate. `passed` is a time that has surely passed. Only a certificate
  // that the head could not go on with is renewed on the word of the wall clock alone.
  void RenewIfDue(const TlsFiles& tls, absl::Time passed) const;

  // The tokens that `allstop init` has left.
  std::vector<std::string> ListTokens() const;
  std::vector<wire::TokenRecord> ReadTokens() const;
  // Durably. A token that has no file is no error.
  absl::Status RemoveToken(const std::string& id) const;

  // A copy of revocations that outlasts the store.
  absl::Status SaveRevocations(const wire::KeyRecord& keys) const;
  std::vector<wire::KeyRecord> ReadRevocations() const;

 private:
  const KeyPair& issuer() const { return next_.key.empty() ? keys_ : next_; }

  std::string key_path_;
  std::string token_directory_;
  std::string revocation_directory_;
  std::string listen_;
  absl::Duration lifetime_;
  KeyPair keys_;
  // Empty unless the CA is being replaced.
  KeyPair next_;
};

}  // namespace allstop::head
