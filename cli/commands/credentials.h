#pragma once

#include <string>
#include <vector>

#include "common/tls/certificates.h"

namespace allstop::cli {

// A cluster's CA in DIRECTORY/ca, and the certificates that it issues. No key is ever overwritten.
class Authority {
 public:
  // Makes the CA if there is none.
  static absl::StatusOr<Authority> Open(const std::string& directory);

  // Puts ca.pem, cert.pem and key.pem in `directory`, or renews the certificate there if that is
  // due.
  absl::Status Equip(const std::string& directory, const Identity& identity,
                     const std::vector<std::string>& hosts = {}) const;

  std::string pin() const { return PinOf(keys_.certificate); }

 private:
  explicit Authority(KeyPair keys) : keys_(std::move(keys)) {}

  KeyPair keys_;
};

// The files cert.pem and key.pem of a directory. The certificate is written last, so that its
// presence means that the pair is complete.
absl::StatusOr<KeyPair> ReadKeyPair(const std::string& directory);
absl::Status WriteKeyPair(const std::string& directory, const KeyPair& pair);

// The [tls] table for files that Equip has put at `prefix`, relative to the config file.
std::string TlsTable(const std::string& prefix = "");

absl::Status WriteIfMissing(const std::string& path, const std::string& content,
                            mode_t mode = 0644);

}  // namespace allstop::cli
