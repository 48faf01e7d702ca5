#include "head/api/access_api.h"

#include "absl/strings/strip.h"
#include "common/model/join_token.h"
#include "common/model/names.h"
#include "common/model/principal.h"
#include "common/os/system.h"
#include "head/api/api.h"
#include "head/etcd/etcd_store.h"

namespace allstop::head {
namespace {

// Each runs a cloud's CLI.
constexpr int kMostConfirmations = 8;
constexpr absl::Duration kLookInterval = absl::Seconds(5);
constexpr char kUnstored[] = "this is in effect until the head stops, but could not be stored";

int PortOf(const std::string& address) { return Address::Parse(address).value_or(Address()).port; }

absl::Status CheckIsInstance(const absl::StatusOr<std::vector<std::string>>& addresses,
                             const Enrollment& plan, absl::string_view host) {
  const std::string& instance_id = plan.instance_id;
  const std::string advice =
      "; give the right --instance-id, or have an admin add the node and make a token in its name";
  if (!addresses.ok()) {
    return absl::PermissionDeniedError(absl::StrCat("the provider does not confirm the instance ",
                                                    instance_id, " (", addresses.status().message(),
                                                    ")", advice));
  }
  host = absl::StripPrefix(absl::StripSuffix(absl::StripPrefix(host, "["), "]"), "::ffff:");
  if (std::count(addresses->begin(), addresses->end(), host) > 0) return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrCat(
      "the call came from ", host, ", which is no address of the instance ", instance_id, advice));
}

// Blocks. Returns whether the machine may join only as one whose instance is unconfirmed.
absl::StatusOr<bool> AskProvider(const power::Provider& provider, const Enrollment& plan,
                                 const std::string& host) {
  const absl::StatusOr<std::vector<std::string>> addresses = provider.Addresses(plan.instance_id);
  if (absl::IsUnimplemented(addresses.status()) && !plan.needs_proof) return !plan.declared;
  RETURN_IF_ERROR(CheckIsInstance(addresses, plan, host));
  RETURN_IF_ERROR(provider.CheckHolds({plan.instance_id}, plan.policy)[0]);
  return false;
}

}  // namespace

AccessApi::AccessApi(rpc::Server& server, Driver& driver, const HeadConfig& config)
    : server_(server),
      driver_(driver),
      config_(config),
      enrollment_(driver.loop(), config.path,
                  [this](const rpc::Call& call, const v1::EnrollRequest& request) {
                    RETURN_IF_ERROR(driver_.CheckLeads());
                    return WithAllTokens(call,
                                         [this, call, request] { return Enroll(call, request); });
                  }) {
  server.Handle<v1::CreateTokenRequest>([this](const rpc::Call& call, const auto& request) {
    return WithAllTokens(call, [this, call, request] { return CreateToken(call, request); });
  });
  server.Handle<v1::ListTokensRequest>([this](const rpc::Call& call, const auto& request) {
    return WithAllTokens(call, [this, call, request] {
      return AnswerRead(driver_, call, driver_.core().ListTokens(request));
    });
  });
  server.Handle<v1::RevokeTokenRequest>([this](const rpc::Call& call, const auto& request) {
    return WithAllTokens(call, [this, call, request]() -> absl::Status {
      v1::RevokeTokenResponse response;
      ASSIGN_OR_RETURN(*response.mutable_token(),
                       driver_.core().RevokeToken(call->caller().name, request));
      return AfterRemoving(request.id(), call, [this, call, response](const absl::Status& removal) {
        if (removal.ok()) return AnswerNow(driver_, call, ReplyIfStored(call, response, kUnstored));
        return Refused("the token is revoked, but would work again if the store were lost: ",
                       removal.message());
      });
    });
  });
  server.Handle<v1::RenewCertificateRequest>(
      [this](const rpc::Call& call, const auto& /*request*/) { return Renew(call); });
  server.Handle<v1::RevokeCertificatesRequest>(
      [this](const rpc::Call& call, const auto& request) { return Revoke(call, request); });
  server.Handle<v1::ListCertificatesRequest>([this](const rpc::Call& call, const auto& request) {
    return AnswerRead(driver_, call, driver_.core().ListCertificates(request));
  });
}

absl::Status AccessApi::Start() {
  if (!config_.authority) return absl::OkStatus();
  RenewOwnCertificate();
  if (driver_.leadership() != nullptr) FollowLeadersTokens();
  return enrollment_.Start();
}

void AccessApi::ImportTokens() {
  if (!config_.authority) return;
  // A head without an election has yet to run its loop, so it may still wait for the disk.
  if (driver_.leadership() == nullptr) {
    Import(config_.authority->ReadRevocations());
    return Import(config_.authority->ReadTokens());
  }
  InBackground(
      driver_.loop(), [this] { return config_.authority->ReadRevocations(); },
      [this](const std::vector<wire::KeyRecord>& files) { Import(files); });
  WithAllTokens(/*call=*/nullptr, absl::OkStatus).IgnoreError();
}

void AccessApi::Import(const std::vector<wire::TokenRecord>& files) {
  std::vector<std::string> obsolete;
  for (const wire::TokenRecord& file : files) {
    if (!driver_.core().ImportToken(file)) obsolete.push_back(file.token().id());
  }
  if (obsolete.empty()) return;
  RunElsewhere([this, obsolete] {
    for (const std::string& id : obsolete) config_.authority->RemoveToken(id).IgnoreError();
  });
}

void AccessApi::Import(const std::vector<wire::KeyRecord>& files) {
  for (const wire::KeyRecord& file : files) driver_.core().ImportRevocations(file);
  server_.VetAgain();
}

absl::Status AccessApi::Revoke(const rpc::Call& call,
                               const v1::RevokeCertificatesRequest& request) {
  ASSIGN_OR_RETURN(const wire::KeyRecord keys,
                   driver_.core().RevokeCertificates(call->caller().name, request));
  server_.VetAgain();
  const auto answer = [this, call] {
    return AnswerNow(driver_, call,
                     ReplyIfStored(call, v1::RevokeCertificatesResponse(), kUnstored));
  };
  if (!config_.authority) return answer();

  InBackground(
      driver_.loop(), [this, keys] { return config_.authority->SaveRevocations(keys); },
      [call, answer](const absl::Status& saved) {
        const absl::Status status =
            saved.ok() ? answer()
                       : Refused("the certificates are revoked, but would work again if the store ",
                                 "were lost: ", saved.message());
        if (!status.ok()) call->Finish(status);
      });
  return absl::OkStatus();
}

absl::Status AccessApi::CheckHasAuthority() const {
  if (config_.authority) return absl::OkStatus();
  return Refused("the head issues no certificates, since its config file has no [authority]");
}

void AccessApi::RenewOwnCertificate() {
  const absl::Duration margin = config_.authority->lifetime() / 20;
  clock_.Advance(Now());
  InBackground(
      driver_.loop(),
      [this, passed = clock_.Cutoff(margin) + margin] {
        config_.authority->RenewIfDue(config_.tls, passed);
        return true;
      },
      [this, pause = std::min(margin, kLookInterval)](bool /*done*/) {
        renewal_ = driver_.loop().After(pause, [this] { RenewOwnCertificate(); });
      });
}

void AccessApi::FollowLeadersTokens() {
  InBackground(
      driver_.loop(),
      [&authority = *config_.authority, &client = driver_.leadership()->client()] {
        const std::vector<std::string> ids = authority.ListTokens();
        if (ids.empty()) return absl::OkStatus();
        ASSIGN_OR_RETURN(Records stored, PeekAtEtcdStore(client, "token/"));
        for (const std::string& id : ids) {
          wire::TokenRecord record;
          if (record.ParseFromString(stored[id]) && IsVoid(record)) {
            RETURN_IF_ERROR(authority.RemoveToken(id));
          }
        }
        return absl::OkStatus();
      },
      [this](const absl::Status& /*status*/) {
        next_token_look_ = driver_.loop().After(kLookInterval, [this] { FollowLeadersTokens(); });
      });
}

absl::Status AccessApi::AfterRemoving(const std::string& token_id, const rpc::Call& call,
                                      std::function<absl::Status(const absl::Status&)> answer) {
  if (!config_.authority) return answer(absl::OkStatus());
  InBackground(
      driver_.loop(), [this, token_id] { return config_.authority->RemoveToken(token_id); },
      [call, answer = std::move(answer)](const absl::Status& removal) {
        if (const absl::Status status = answer(removal); !status.ok()) call->Finish(status);
      });
  return absl::OkStatus();
}

absl::Status AccessApi::WithAllTokens(const rpc::Call& call, std::function<absl::Status()> handle) {
  if (!config_.authority) return handle();
  awaiting_tokens_.emplace_back([call, handle = std::move(handle)] {
    if (const absl::Status status = handle(); !status.ok()) call->Finish(status);
  });
  if (awaiting_tokens_.size() > 1) return absl::OkStatus();
  InBackground(
      driver_.loop(), [this] { return config_.authority->ReadTokens(); },
      [this](const std::vector<wire::TokenRecord>& files) {
        Import(files);
        for (const Task& task : std::exchange(awaiting_tokens_, {})) task();
      });
  return absl::OkStatus();
}

absl::Status AccessApi::CreateToken(const rpc::Call& call, const v1::CreateTokenRequest& request) {
  RETURN_IF_ERROR(CheckHasAuthority());
  const JoinToken text{config_.authority->pin(), RandomHex(JoinToken::kSecretLength / 2)};
  v1::CreateTokenResponse response;
  ASSIGN_OR_RETURN(*response.mutable_token(),
                   driver_.core().CreateToken(call->caller().name, request, Sha256(text.secret)));
  response.set_text(text.ToString());
  const auto set = driver_.core().GetNodeSet(response.token().node_set());
  if (set.ok()) response.set_cloud(driver_.provider(set->provider())->cloud());
  response.set_enrollment_port(PortOf(config_.authority->listen()));
  return AnswerNow(driver_, call, ReplyIfStored(call, response, "the token could not be stored"));
}

absl::Status AccessApi::Renew(const rpc::Call& call) {
  RETURN_IF_ERROR(CheckHasAuthority());
  const Identity& caller = call->caller();
  const std::optional<NodeStatus> node = driver_.core().StatusOf(caller.name);
  if (caller.role == Role::kNode && (!node || node->node_set.empty())) {
    return absl::PermissionDeniedError(caller.name + " is in no node set");
  }
  v1::RenewCertificateResponse response;
  ASSIGN_OR_RETURN(*response.mutable_certificate(),
                   config_.authority->Reissue(call->caller_certificate()));
  response.set_authorities(config_.authority->certificates());
  call->Reply(response);
  return absl::OkStatus();
}

// The state may change while the provider is asked, so the plan is then made again.
absl::Status AccessApi::Enroll(const rpc::Call& call, const v1::EnrollRequest& request,
                               const std::string& checked, bool unconfirmed) {
  ASSIGN_OR_RETURN(const std::string key_id, KeyIdOf(request.public_key()));
  ASSIGN_OR_RETURN(Enrollment plan, driver_.core().PlanEnrollment(request, Sha256(request.secret()),
                                                                  key_id, call->caller().name));
  const std::string claim =
      absl::StrCat(plan.provider, " ", plan.instance_id, plan.declared ? " declared" : "",
                   plan.needs_proof ? " contested" : "");
  if (!plan.provider.empty() && claim != checked) {
    if (confirmations_ == kMostConfirmations) {
      return absl::ResourceExhaustedError("too many machines are joining at once");
    }
    ++confirmations_;
    InBackground(
        driver_.loop(),
        [provider = driver_.provider(plan.provider), plan, host = call->caller().name] {
          return AskProvider(*provider, plan, host);
        },
        [this, call, request, claim](const absl::StatusOr<bool>& verdict) {
          --confirmations_;
          const absl::Status status =
              verdict.ok() ? Enroll(call, request, claim, *verdict) : verdict.status();
          if (!status.ok()) call->Finish(status);
        });
    return absl::OkStatus();
  }

  plan.unconfirmed = unconfirmed && !plan.provider.empty();

  v1::EnrollResponse response;
  ASSIGN_OR_RETURN(*response.mutable_certificate(),
                   config_.authority->Issue(IdentityFor(plan.principal), request.public_key()));
  RETURN_IF_ERROR(driver_.core().Enroll(request, plan, call->caller().name));
  if (plan.replaces) server_.VetAgain();
  *response.mutable_principal() = plan.principal;
  response.set_node_set(plan.node_set);
  response.set_head_port(PortOf(config_.listen));
  response.set_authorities(config_.authority->certificates());
  if (!plan.node_set.empty()) *response.mutable_policy() = plan.policy;
  response.set_instance_unconfirmed(plan.unconfirmed);
  // If the removal fails it is logged, and tried again whenever the files are read.
  const auto answer = [this, call, response](const absl::Status& /*removal*/) {
    return AnswerNow(driver_, call, ReplyIfStored(call, response, "the head cannot store this"));
  };
  return plan.spends ? AfterRemoving(plan.token_id, call, answer) : answer(absl::OkStatus());
}

}  // namespace allstop::head
