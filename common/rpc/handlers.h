#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/rpc/server_call.h"

namespace allstop::rpc {

// The methods that a server serves.
class Handlers {
 public:
  struct Method {
    // An empty request, whose type names the method.
    const Message* prototype;
    std::function<absl::Status(const Call&, const Message&)> handler;
  };

  // Serves the method that takes a Request. The handler runs for each request of a call, and an
  // error from it ends the call. A method without a handler answers UNIMPLEMENTED.
  template <typename Request>
  void Handle(std::function<absl::Status(const Call&, const Request&)> handler) {
    methods_.push_back({&Request::default_instance(),
                        [handler = std::move(handler)](const Call& call, const Message& request) {
                          return handler(call, static_cast<const Request&>(request));
                        }});
  }

 protected:
  std::vector<Method> TakeMethods() { return std::move(methods_); }

 private:
  std::vector<Method> methods_;
};

}  // namespace allstop::rpc
