// gRPC's health and reflection services. The library has its own, but those answer before the
// server has seen the call, so no revocation and no limit would apply to them.
#pragma once

#include <functional>
#include <set>
#include <string>

#include "common/os/observers.h"
#include "common/rpc/handlers.h"

namespace allstop::rpc {

// What the two services tell about. It has to outlive the server.
struct ServerFacts {
  // Full names.
  std::set<std::string> services;
  std::function<bool()> serving;
  // To be notified when `serving` may have changed.
  Observers health_watchers;
};

void ServeHealthAndReflection(Handlers& server, ServerFacts& facts);

}  // namespace allstop::rpc
