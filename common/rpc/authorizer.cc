#include "common/rpc/authorizer.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/os/system.h"
#include "common/tls/certificates.h"

namespace allstop::rpc {
namespace {

constexpr size_t kMostRememberedIdentities = 256;

absl::Status CheckRole(absl::string_view method, const AccessRule& rule, const Identity& caller) {
  if (std::ranges::find(rule.roles, caller.role) != rule.roles.end()) return absl::OkStatus();
  const auto name = [](std::string* out, Role role) { *out += RoleName(role); };
  return absl::PermissionDeniedError(absl::StrCat(
      method, " needs the role ", absl::StrJoin(rule.roles, " or ", name),
      ", and the certificate of ", caller.name, " has the role ", RoleName(caller.role)));
}

}  // namespace

absl::StatusOr<Ticket> Authorizer::Authorize(const ServerStream& stream, absl::string_view method,
                                             const AccessRule& rule) {
  if (!rule.past_gate) RETURN_IF_ERROR(CheckGate());
  Ticket ticket;
  ASSIGN_OR_RETURN(ticket.caller, Authenticate(stream));
  RETURN_IF_ERROR(Vet(ticket.caller));
  RETURN_IF_ERROR(CheckRole(method, rule, ticket.caller));
  // A caller's cancels have an allowance that its other calls cannot use up.
  ticket.account = (rule.urgent ? "urgent " : "") + ticket.caller.holder();
  ticket.unlimited = rule.urgent && ticket.caller.role != Role::kUser;
  ticket.from_agent = rule.urgent && ticket.caller.role == Role::kNode;
  if (!ticket.unlimited) {
    ASSIGN_OR_RETURN(ticket.open_call, quota_.Charge(ticket.account, BootNow()));
  }
  if (!ticket.from_agent) ticket.footprint = FootprintOf(ticket.account);
  return ticket;
}

absl::Status Authorizer::CheckAgain(const Ticket& ticket, const AccessRule& rule) const {
  if (!rule.past_gate) RETURN_IF_ERROR(CheckGate());
  return ticket.unlimited ? absl::OkStatus() : Vet(ticket.caller);
}

absl::StatusOr<Identity> Authorizer::Authenticate(const ServerStream& stream) {
  if (strangers_) return Identity{Role::kStranger, stream.peer_host()};
  // TLS has verified the certificate against the CA already.
  if (identities_.size() >= kMostRememberedIdentities) identities_.clear();
  const auto [entry, added] = identities_.try_emplace(stream.peer_certificate());
  absl::StatusOr<Identity>& identity = entry->second;
  if (added) identity = IdentityOf(entry->first);
  if (!identity.ok()) return absl::UnauthenticatedError(identity.status().message());
  // A connection may outlast the certificate that it was made with.
  if (Now().wall > identity->expiry) {
    return absl::UnauthenticatedError("the certificate of " + identity->name + " has expired");
  }
  return identity;
}

std::shared_ptr<Footprint> Authorizer::FootprintOf(const std::string& account) {
  std::shared_ptr<Footprint> footprint = footprints_[account].lock();
  if (footprint) return footprint;
  footprint.reset(new Footprint, [this, account](const Footprint* unused) {
    footprints_.erase(account);
    delete unused;
  });
  footprints_[account] = footprint;
  return footprint;
}

}  // namespace allstop::rpc
