// Who is on a connection, and the files that prove it.
#pragma once

#include <optional>
#include <string>

#include "absl/time/time.h"
#include "common/base/status.h"

namespace allstop {

class Config;

// kStranger is for a caller that has yet to get a certificate.
enum class Role { kAdmin, kUser, kViewer, kNode, kHead, kStranger };

const char* RoleName(Role role);
std::optional<Role> ParseRole(absl::string_view name);

// What a certificate says. docs/internals/formats.md has its fields.
struct Identity {
  Role role;
  std::string name;
  bool allow_root = false;

  // These are only read from certificates. A renewal keeps the key.
  std::string key_id;
  absl::Time expiry = absl::InfiniteFuture();
  absl::Duration lifetime;

  // A third into its life, so that its machine may then be off for the other two.
  absl::Time renew_at() const { return expiry - lifetime * 2 / 3; }

  // Nodes and clients have separate names.
  std::string holder() const { return (role == Role::kNode ? "node/" : "client/") + name; }
};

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

  // Replaces the certificate, if the new one goes with the key and the CA.
  absl::Status Renew(const std::string& renewed) const;
};

}  // namespace allstop
