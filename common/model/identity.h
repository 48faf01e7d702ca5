// Who is on a connection.
#pragma once

#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace allstop {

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
  // That of the CA which signed it.
  std::string authority_id;
  absl::Time expiry = absl::InfiniteFuture();
  absl::Duration lifetime;

  // A third into its life, so that its machine may then be off for the other two.
  absl::Time renew_at() const { return expiry - lifetime * 2 / 3; }

  // Nodes and clients have separate names.
  std::string holder() const { return (role == Role::kNode ? "node/" : "client/") + name; }
};

}  // namespace allstop
