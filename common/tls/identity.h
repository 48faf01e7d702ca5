// The files that prove who is on a connection.
#pragma once

#include <string>

#include "common/base/status.h"
#include "common/model/identity.h"
#include "common/tls/certificates.h"

namespace allstop {

class Config;

// The table [tls] of a config file.
struct TlsFiles {
  std::string ca;
  std::string certificate;
  std::string key;

  static TlsFiles Read(const Config& file);

  // Also checks that the three belong together and are valid now.
  absl::StatusOr<TlsMaterial> Load() const;
  // Load, for a certificate that must have `role`, and `name` unless that is empty.
  absl::StatusOr<TlsMaterial> LoadAs(Role role, const std::string& name = "") const;

  // Replaces the certificate, if the new one goes with the key and the CAs. Those are replaced
  // first, unless `authorities` is empty.
  absl::Status Renew(const std::string& renewed, const std::string& authorities = "") const;
};

}  // namespace allstop
