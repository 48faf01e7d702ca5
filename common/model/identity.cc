#include "common/model/identity.h"

namespace allstop {

const char* RoleName(Role role) {
  switch (role) {
    case Role::kAdmin:
      return "admin";
    case Role::kUser:
      return "user";
    case Role::kViewer:
      return "viewer";
    case Role::kStranger:
      return "stranger";
    case Role::kNode:
      return "node";
    case Role::kHead:
      return "head";
  }
  return "";
}

std::optional<Role> ParseRole(absl::string_view name) {
  for (const Role role : {Role::kAdmin, Role::kUser, Role::kViewer, Role::kNode, Role::kHead}) {
    if (name == RoleName(role)) return role;
  }
  return std::nullopt;
}

}  // namespace allstop
