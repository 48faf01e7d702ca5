// Which roles may call which method, on the head and on agents alike. Handlers add the checks that
// depend on the request, such as whose job it is.
#pragma once

#include <string>
#include <vector>

#include "common/tls/identity.h"

namespace allstop::rpc {

struct AccessRule {
  std::vector<Role> roles;
  // Cancels and heartbeats go ahead of all else.
  bool urgent = false;
  // It is served while the server's gate is shut, as by a head that stands by.
  bool past_gate = false;
};

// Takes "SERVICE.METHOD". A method without a rule ends the program.
const AccessRule& RuleFor(const std::string& method);

}  // namespace allstop::rpc
