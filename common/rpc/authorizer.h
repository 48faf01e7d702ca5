#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "common/base/status.h"
#include "common/os/event_loop.h"
#include "common/rpc/access.h"
#include "common/rpc/footprint.h"
#include "common/rpc/quota.h"
#include "common/rpc/server_transport.h"
#include "common/tls/identity.h"

namespace allstop::rpc {

// Who an authorized call comes from, and which limits it is under.
struct Ticket {
  Identity caller{};
  // See ServerCall::account.
  std::string account;
  // The call is urgent and not a user's: an agent's heartbeats, say, or an admin's cancel. It is
  // under no quota and waits for no turn.
  bool unlimited = false;
  // The call is an agent's link or relay, which not even the limits on memory apply to.
  bool from_agent = false;
  // The call counts as open for as long as this lasts.
  Subscription open_call;
  // Null if the call is from an agent.
  std::shared_ptr<Footprint> footprint;
};

// The one check that every call of a server passes before any of its requests is read: the gate,
// the certificate, revocation, the role and the quota, in that order.
class Authorizer {
 public:
  using Vetting = std::function<absl::Status(const Identity&)>;

  Authorizer(Limits limits, Vetting vet) : quota_(limits), vet_(std::move(vet)) {}

  void set_gate(std::function<absl::Status()> gate) { gate_ = std::move(gate); }
  // Callers then need no certificate, and are known by their addresses.
  void ServeStrangers() { strangers_ = true; }

  // `method` is for messages.
  absl::StatusOr<Ticket> Authorize(const ServerStream& stream, absl::string_view method,
                                   const AccessRule& rule);
  // The gate may have shut, or the certificate been revoked, since the call was authorized.
  absl::Status CheckAgain(const Ticket& ticket, const AccessRule& rule) const;

  absl::Status CheckGate() const { return gate_(); }
  absl::Status Vet(const Identity& caller) const { return vet_ ? vet_(caller) : absl::OkStatus(); }

 private:
  absl::StatusOr<Identity> Authenticate(const ServerStream& stream);
  std::shared_ptr<Footprint> FootprintOf(const std::string& account);

  Quota quota_;
  Vetting vet_;
  std::function<absl::Status()> gate_ = absl::OkStatus;
  bool strangers_ = false;
  // By certificate, since parsing one takes longer than the rest of a call.
  std::map<std::string, absl::StatusOr<Identity>> identities_;
  // By account, for as long as the account has a call.
  std::map<std::string, std::weak_ptr<Footprint>> footprints_;
};

}  // namespace allstop::rpc
