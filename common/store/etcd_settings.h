#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/time.h"
#include "common/tls/identity.h"

namespace allstop::etcd {

// The table [etcd] of the head's config file. docs/reference/configuration.md describes the keys.
struct Settings {
  static Settings Read(const Config& table);

  // Reads the files of `tls`.
  absl::StatusOr<TlsMaterial> LoadTls() const;

  // Each is "host:port".
  std::vector<std::string> endpoints;
  // Unset for http. The certificate and the key are empty if etcd asks for none.
  std::optional<TlsFiles> tls;
  // Ends in '/'.
  std::string prefix = "/allstop/";
  absl::Duration leader_lease = absl::Seconds(7);
};

}  // namespace allstop::etcd
