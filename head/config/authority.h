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

  // Reads the key, which has to be that of the head's own CA.
  absl::Status Open(const TlsFiles& tls);

  const std::string& listen() const { return listen_; }
  absl::Duration lifetime() const { return lifetime_; }
  std::string pin() const { return PinOf(keys_.certificate); }

  absl::StatusOr<std::string> Issue(const Identity& identity, const std::string& public_key) const {
    return IssueCertificate(keys_, identity, public_key, lifetime_);
  }
  absl::StatusOr<std::string> Reissue(const std::string& certificate) const {
    return ReissueCertificate(keys_, certificate, lifetime_);
  }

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
  std::string key_path_;
  std::string token_directory_;
  std::string revocation_directory_;
  std::string listen_;
  absl::Duration lifetime_;
  KeyPair keys_;
};

}  // namespace allstop::head
