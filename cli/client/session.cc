#include "cli/client/session.h"

#include <poll.h>

#include <climits>
#include <csignal>

#include "allstop/v1/node_service.pb.h"
#include "common/os/files.h"
#include "common/os/system.h"
#include "common/tls/certificates.h"

namespace allstop::cli {
namespace {

bool IsPending(int signal) {
  sigset_t pending;
  sigpending(&pending);
  return sigismember(&pending, signal) == 1;
}

std::string BookPath(const ClientConfig& config, const TlsMaterial& tls) {
  if (config.cache_dir.empty()) return "";
  return absl::StrCat(config.cache_dir, "/agents-", Sha256(tls.ca).substr(0, 16));
}

}  // namespace

absl::StatusOr<Session*> Session::Open(const std::string& config_path) {
  // A mistake in a file is not a mistake on the command line, and has another exit code.
  const auto as_failure = [](const absl::Status& status) { return Refused(status.message()); };
  absl::StatusOr<ClientConfig> config = ClientConfig::Load(config_path);
  if (!config.ok()) return as_failure(config.status());
  const absl::StatusOr<TlsMaterial> tls = config->tls.Load();
  if (!tls.ok()) return as_failure(tls.status());
  return new Session(*std::move(config), *tls);
}

Session::Session(ClientConfig config, const TlsMaterial& tls)
    : config_(std::move(config)),
      book_(BookPath(config_, tls)),
      identity_(IdentityOf(tls.certificate).value_or(Identity{Role::kStranger})),
      hangup_ignored_(IsIgnored(SIGHUP)),
      signals_(loop_.OnSignals({SIGINT, SIGTERM, SIGHUP, SIGPIPE},
                               [this](int signal) { OnSignal(signal); })),
      runtime_(rpc::Runtime::Start(loop_)),
      dialer_(runtime_, tls),
      heads_(dialer_, config_.heads) {
  heads_.timing() = {.connect_timeout = absl::Seconds(10),
                     .election_patience = kElectionPatience,
                     .probe_interval = absl::Seconds(2)};
}

void Session::OnSignal(int signal) {
  if (signal == SIGHUP && hangup_ignored_) return;  // As under nohup.
  // Only a person means more by a second signal.
  if (interrupts_ == 0 || signal == SIGINT || signal == SIGTERM) ++interrupts_;
}

void Session::Write(int fd, absl::string_view text) const {
  while (!text.empty()) {
    pollfd writable{.fd = fd, .events = POLLOUT};
    if (poll(&writable, 1, 100) <= 0) {
      const bool hangup = !hangup_ignored_ && IsPending(SIGHUP);
      if (interrupts_ > 0 || hangup || IsPending(SIGINT) || IsPending(SIGTERM)) return;
      continue;
    }
    const ssize_t written = write(fd, text.data(), std::min<size_t>(text.size(), PIPE_BUF));
    if (written < 0) return;
    text.remove_prefix(written);
  }
}

absl::StatusOr<v1::RenewCertificateResponse> Session::Renew(absl::Duration timeout) {
  ASSIGN_OR_RETURN(auto response,
                   Call<v1::RenewCertificateResponse>(v1::RenewCertificateRequest(), timeout));
  RETURN_IF_ERROR(config_.tls.Renew(response.certificate(), response.authorities()));
  ASSIGN_OR_RETURN(const TlsMaterial tls, config_.tls.Load());
  const AgentBook::BySet agents = book_.Read();
  book_ = AgentBook(BookPath(config_, tls));
  book_.Remember(agents);
  const std::string earlier_authority = identity_.authority_id;
  ASSIGN_OR_RETURN(identity_, IdentityOf(tls.certificate));
  if (identity_.authority_id == earlier_authority) return response;
  // The old CA is retired only once the head has been shown the new certificate.
  dialer_ = rpc::Dialer(runtime_, tls);
  const auto timing = heads_.timing();
  heads_ = rpc::Heads(dialer_, config_.heads);
  heads_.timing() = timing;
  RETURN_IF_ERROR(Call<v1::ListNodeSetsResponse>(v1::ListNodeSetsRequest(), timeout).status());
  return response;
}

void Session::RenewIfDue() {
  if (!head_answers_ || interrupts_ > 0 || !MayBeDue(identity_, Now().wall)) return;
  if (access(DirectoryOf(config_.tls.certificate).c_str(), W_OK) != 0) return;
  Renew(absl::Seconds(2)).status().IgnoreError();  // The next command tries again.
}

absl::Status Session::RunUntil(const std::function<bool()>& done, absl::Duration timeout) {
  const int before = interrupts_;
  bool expired = false;
  const Subscription timer = loop_.After(timeout, [&] { expired = true; });
  loop_.BeforeSleep([&] {
    if (done() || expired || interrupts_ != before) loop_.Stop();
  });
  loop_.Run();
  loop_.BeforeSleep(nullptr);
  return done() || interrupts_ == before ? absl::OkStatus() : absl::AbortedError("interrupted");
}

absl::Status Session::Sleep(absl::Duration duration) {
  return RunUntil([] { return false; }, duration);
}

rpc::Channel Session::AgentChannel(const std::string& address) {
  if (!agent_channels_.contains(address)) {
    agent_channels_.emplace(
        address, dialer_.Dial({address, kAnyAgentServerName, heads_.timing().connect_timeout}));
  }
  return agent_channels_.at(address);
}

}  // namespace allstop::cli
