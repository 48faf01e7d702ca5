#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>

#include "common/os/event_loop.h"
#include "common/rpc/access.h"
#include "common/rpc/authorizer.h"
#include "common/rpc/handlers.h"
#include "common/rpc/server_call.h"
#include "common/rpc/server_transport.h"
#include "common/rpc/turns.h"
#include "google/protobuf/descriptor.h"

namespace allstop::rpc {

// Takes each call from its arrival to its end: finds its method, has it authorized, reads its
// requests, runs the handler and sends the responses. Urgent requests go ahead of the others.
// It has to outlive its calls.
class Dispatcher {
 public:
  // For strangers, and for a client's stream of requests, which is read for as long as it is open.
  static constexpr int kLargestSmallRequest = 16 << 10;

  Dispatcher(EventLoop& loop, Authorizer& authorizer) : loop_(loop), authorizer_(authorizer) {}

  // A method without an access rule ends the program.
  void AddRoute(Handlers::Method method);

  void Dispatch(std::shared_ptr<ServerStream> stream);

  // Those that have been authorized and have not ended.
  const std::set<ServerCall*>& open_calls() const { return open_calls_; }

 private:
  class RoutedCall;

  struct Route {
    Handlers::Method method;
    const google::protobuf::MethodDescriptor* descriptor;
    const AccessRule* rule;
  };

  EventLoop& loop_;
  Authorizer& authorizer_;
  // By path.
  std::map<std::string, Route> routes_;
  std::set<ServerCall*> open_calls_;
  Turns ordinary_requests_{loop_};
  Turns users_cancels_{loop_};
};

}  // namespace allstop::rpc
