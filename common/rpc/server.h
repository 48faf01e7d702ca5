#pragma once

#include <functional>
#include <string>

#include "common/base/status.h"
#include "common/rpc/handlers.h"
#include "common/rpc/quota.h"
#include "common/rpc/runtime.h"
#include "common/rpc/server_call.h"
#include "common/tls/identity.h"

namespace allstop::rpc {

// A gRPC server whose handlers run on an event loop, for the callers that access.h allows. Urgent
// requests are handled as they come, and the others in short turns between them. It is never
// destroyed once started.
class Server : public Handlers {
 public:
  // Refuses a certificate that has been revoked.
  using Vetting = std::function<absl::Status(const Identity&)>;

  explicit Server(EventLoop& loop, Limits limits = {}, Vetting vet = nullptr);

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

 private:
  struct Running;

  Running* running_;
};

}  // namespace allstop::rpc
