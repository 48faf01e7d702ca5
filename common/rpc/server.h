#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "common/base/protos.h"
#include "common/rpc/quota.h"
#include "common/rpc/runtime.h"
#include "common/tls/identity.h"

namespace allstop::rpc {

// The server's side of one call. It may be kept for as long as it takes to answer. Once the call
// has ended, for whatever reason, writing and finishing do nothing.
class ServerCall {
 public:
  virtual ~ServerCall() = default;

  virtual const Identity& caller() const = 0;
  // In PEM.
  virtual std::string caller_certificate() const = 0;
  // The caller's IP address, in brackets if it is IPv6.
  virtual std::string caller_host() const = 0;
  // Until the caller's deadline, which may be infinite.
  virtual absl::Duration time_left() const = 0;

  // Never refuses, so whoever writes many responses has to mind the backlog.
  virtual void Write(const Message& response) = 0;
  // Ends the call after what has been written.
  virtual void Finish(const absl::Status& status) = 0;
  // The last response, and OK. It is RESOURCE_EXHAUSTED instead if the account has no room for it.
  virtual void Reply(const Message& response) = 0;
  // Ends the call at once, and drops what has not been sent.
  virtual void Abort() = 0;

  // Names the calls that share their limits with this one: those of the same caller, with its
  // urgent ones apart.
  virtual const std::string& account() const = 0;
  // How many more bytes the account's calls may take up. It is never less than 32 KiB.
  virtual size_t room() const = 0;
  // Counts memory that is kept for this call against its account, until the call is answered.
  // RESOURCE_EXHAUSTED if there is no room for it.
  virtual absl::Status Hold(size_t bytes) = 0;

  // Responses that the transport has yet to take.
  virtual size_t backlog() const = 0;

  // Runs each time the backlog becomes empty.
  virtual void OnDrained(Task task) = 0;
  // Runs once, when the call has ended. Both tasks are dropped then, so they may hold the call.
  virtual void OnEnded(Task task) = 0;
};

using Call = std::shared_ptr<ServerCall>;

// A gRPC server whose handlers run on an event loop, for the callers that access.h allows. Urgent
// requests are handled as they come, and the others in short turns between them. It is never
// destroyed once started.
class Server {
 public:
  // Refuses a certificate that has been revoked.
  using Vetting = std::function<absl::Status(const Identity&)>;

  explicit Server(EventLoop& loop, Limits limits = {}, Vetting vet = nullptr);

  // Serves the method that takes a Request. The handler runs for each request of a call, and an
  // error from it ends the call. Other methods of the same service answer UNIMPLEMENTED.
  template <typename Request>
  void Handle(std::function<absl::Status(const Call&, const Request&)> handler) {
    methods_.push_back({&Request::default_instance(),
                        [handler = std::move(handler)](const Call& call, const Message& request) {
                          return handler(call, static_cast<const Request&>(request));
                        }});
  }

  enum class Callers {
    // Mutual TLS, with health and reflection.
    kCertified,
    // No client certificate, and only small requests.
    kStrangers,
  };

  // Returns the runtime, for clients to share. New connections get a certificate that has been
  // renewed in its file.
  absl::StatusOr<Runtime*> Start(const std::string& address, const TlsFiles& tls,
                                 Callers callers = Callers::kCertified);

  // While `gate` fails, calls are refused with its error, and health is NOT_SERVING. Set it before
  // Start.
  void set_gate(std::function<absl::Status()> gate);
  // Tells those who watch the server's health what the gate says now.
  void UpdateHealth();

  // Ends the open calls of those who no longer pass the vetting.
  void VetAgain();

  struct Method {
    const Message* prototype;
    std::function<absl::Status(const Call&, const Message&)> handler;
  };
  struct Running;

 private:
  std::vector<Method> methods_;
  Running* running_;
};

}  // namespace allstop::rpc
