// The part of a server that deals with gRPC: the port, TLS, and the bytes of each call. It knows
// nothing of handlers, roles or quotas.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/os/event_loop.h"
#include "common/rpc/runtime.h"
#include "common/tls/identity.h"

namespace allstop::rpc {

// On the wire, a call of any kind is a stream of messages each way. One read and one write or
// finish may be under way at a time. Callbacks run on the loop.
class ServerStream {
 public:
  using Done = std::function<void(bool ok)>;

  virtual ~ServerStream() = default;

  // "/PACKAGE.SERVICE/METHOD", as the client sent it.
  virtual const std::string& path() const = 0;
  // In PEM, or empty if the server asks for none.
  virtual std::string peer_certificate() const = 0;
  // An IP address, in brackets if it is IPv6.
  virtual std::string peer_host() const = 0;
  virtual absl::Time deadline() const = 0;

  // Not ok once the client has no more to send. Otherwise the stream keeps the message until
  // DropRequest.
  virtual void Read(Done done) = 0;
  virtual size_t request_size() const = 0;
  virtual bool ParseRequest(Message& request) const = 0;
  virtual void DropRequest() = 0;

  virtual void Write(const std::string& response, Done done) = 0;
  // Sends the last response together with the status OK.
  virtual void WriteLast(const std::string& response, Done done) = 0;
  virtual void Finish(const absl::Status& status, Done done) = 0;
  virtual void Cancel() = 0;

  // Runs once, when the call has ended for whatever reason, and is then dropped.
  virtual void OnEnded(Task task) = 0;
};

struct TransportOptions {
  std::string address;
  TlsFiles tls;
  // Without client certificates anyone can connect, so connections are kept short and narrow.
  bool mutual_tls = true;
  int largest_request = 0;
  // Those of the methods that are served. A flood of calls to one does not delay calls to another.
  std::vector<std::string> paths;
};

// Listens for as long as the process lives, and hands each new call to `on_call`.
absl::StatusOr<Runtime*> StartTransport(EventLoop& loop, const TransportOptions& options,
                                        std::function<void(std::shared_ptr<ServerStream>)> on_call);

}  // namespace allstop::rpc
