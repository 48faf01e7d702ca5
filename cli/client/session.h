#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "allstop/v1/access_service.pb.h"
#include "cli/client/agent_book.h"
#include "cli/client/client_config.h"
#include "common/rpc/heads.h"

namespace allstop::cli {

// One command's connections. Calls block, and run the event loop meanwhile. SIGINT, SIGTERM, a
// hangup and a closed pipe make the current call fail with ABORTED. A session lives until the
// process exits.
class Session {
 public:
  static constexpr absl::Duration kElectionPatience = absl::Seconds(12);

  static absl::StatusOr<Session*> Open(const std::string& config_path);

  const ClientConfig& config() const { return config_; }
  const AgentBook& book() const { return book_; }
  const Identity& identity() const { return identity_; }
  EventLoop& loop() { return loop_; }
  const rpc::Dialer& dialer() const { return dialer_; }

  // How many signals have come so far.
  int interrupts() const { return interrupts_; }

  // Writes all of `text`, unless the reader has stalled and a signal has come or comes.
  void Write(int fd, absl::string_view text) const;

  // How long a connection may take. Commands that can turn to the agents give the head less.
  void set_connect_timeout(absl::Duration timeout) { heads_.timing().connect_timeout = timeout; }
  // Nor do they wait for a head to be elected.
  void SkipElections() { heads_.timing().election_patience = {}; }

  const rpc::Heads& heads() const { return heads_; }

  template <typename Response>
  absl::StatusOr<Response> Call(const Message& request,
                                absl::Duration timeout = absl::Seconds(30)) {
    std::optional<absl::StatusOr<Response>> result;
    const auto call = heads_.Unary<Response>(
        request, timeout, [&](absl::StatusOr<Response> response) { result = std::move(response); });
    RETURN_IF_ERROR(RunUntil([&] { return result.has_value(); }));
    head_answers_ = !rpc::IsUnreachable(result->status());
    return *std::move(result);
  }

  rpc::Channel AgentChannel(const std::string& address);
  void OnAgentResult(const std::string& address, const absl::Status& status) {
    if (rpc::IsUnreachable(status)) agent_channels_.erase(address);
  }

  // Calls a List method page after page, and returns the pages as one.
  template <typename Response, typename Request>
  absl::StatusOr<Response> ListAll(Request request, absl::Duration timeout = absl::Seconds(30)) {
    Response all;
    request.set_page_size(1000);
    do {
      ASSIGN_OR_RETURN(const Response page, Call<Response>(request, timeout));
      all.MergeFrom(page);
      request.set_page_token(page.next_page_token());
    } while (!request.page_token().empty());
    all.clear_next_page_token();
    return all;
  }

  // Has the head renew the certificate, and replaces its file and that of the CAs.
  absl::StatusOr<v1::RenewCertificateResponse> Renew(absl::Duration timeout);
  // For after a command, which a head that is away must not delay.
  void RenewIfDue();

  // Runs the loop until `done` holds, the time is up, or a signal comes.
  absl::Status RunUntil(const std::function<bool()>& done, absl::Duration timeout = kNever);
  absl::Status Sleep(absl::Duration duration);

 private:
  Session(ClientConfig config, const TlsMaterial& tls);

  void OnSignal(int signal);

  ClientConfig config_;
  AgentBook book_;
  Identity identity_;
  bool head_answers_ = false;
  EventLoop loop_;
  int interrupts_ = 0;
  bool hangup_ignored_;
  Subscription signals_;
  rpc::Runtime& runtime_;
  rpc::Dialer dialer_;
  rpc::Heads heads_;
  std::map<std::string, rpc::Channel> agent_channels_;
};

}  // namespace allstop::cli
