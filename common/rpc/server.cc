#include "common/rpc/server.h"

#include <utility>

#include "common/rpc/authorizer.h"
#include "common/rpc/dispatcher.h"
#include "common/rpc/method_names.h"
#include "common/rpc/server_transport.h"
#include "common/rpc/standard_services.h"

namespace allstop::rpc {
namespace {

// An agent's hello reports all of its node's parts. gRPC has one limit for a whole server, so it
// reads this much from any caller, and the dispatcher then applies the smaller limits.
constexpr int kLargestAgentsRequest = 64 << 20;

}  // namespace

// What has to last for as long as the process does.
struct Server::Running {
  EventLoop& loop;
  Authorizer authorizer;
  Dispatcher dispatcher{loop, authorizer};
  ServerFacts facts;
};

Server::Server(EventLoop& loop, Limits limits, Vetting vet)
    : running_(new Running{loop, Authorizer(limits, std::move(vet))}) {}

absl::StatusOr<Runtime*> Server::Start(const std::string& address, const TlsFiles& tls,
                                       Callers callers) {
  Running& running = *running_;
  const bool certified = callers == Callers::kCertified;
  if (certified) {
    running.facts.serving = [&running] { return running.authorizer.CheckGate().ok(); };
    ServeHealthAndReflection(*this, running.facts);
  } else {
    running.authorizer.ServeStrangers();
  }

  TransportOptions options{
      .address = address,
      .tls = tls,
      .mutual_tls = certified,
      .largest_request = certified ? kLargestAgentsRequest : Dispatcher::kLargestSmallRequest};
  for (Method& method : TakeMethods()) {
    const auto& descriptor = MethodFor(*method.prototype->GetDescriptor());
    running.facts.services.emplace(descriptor.service()->full_name());
    options.paths.push_back(PathOf(descriptor));
    running.dispatcher.AddRoute(std::move(method));
  }
  return StartTransport(running.loop, options,
                        std::bind_front(&Dispatcher::Dispatch, &running.dispatcher));
}

void Server::set_gate(std::function<absl::Status()> gate) {
  running_->authorizer.set_gate(std::move(gate));
}

void Server::UpdateHealth() {
  VetAgain();
  running_->facts.health_watchers.Notify();
}

void Server::VetAgain() {
  for (ServerCall* call : running_->dispatcher.open_calls()) {
    const absl::Status status = running_->authorizer.Vet(call->caller());
    if (!status.ok()) call->Finish(status);
  }
}

}  // namespace allstop::rpc
