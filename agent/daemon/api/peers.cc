#include "agent/daemon/api/peers.h"

#include "agent/daemon/api/relay_answer.h"
#include "common/model/policy.h"
#include "common/model/requests.h"
#include "common/os/system.h"

namespace allstop::agent {
namespace {

constexpr absl::Duration kConnectTimeout = absl::Seconds(20);
constexpr absl::Duration kNetworkTimeout = absl::Seconds(5);
// Failures further apart than this are separate outages.
constexpr absl::Duration kOutageGap = absl::Seconds(15);

absl::Status CheckRelay(const State& state, const std::string& caller,
                        const wire::RelayRequest& request) {
  if (!state.roster->addresses().contains(caller)) {
    return absl::PermissionDeniedError(
        absl::StrCat(state.settings.node, " does not know ", caller, " as a node of its set"));
  }
  RETURN_IF_ERROR(CheckJobIds(request.job_ids()).status());
  RETURN_IF_ERROR(CheckStopPolicy(request.cancel().policy()).status());
  return CheckTimeout(request.wait(), kNever).status();
}

}  // namespace

void Peers::Serve(rpc::Server& server) {
  server.Handle<wire::RelayRequest>([this](const auto& call, const auto& request) {
    RETURN_IF_ERROR(CheckRelay(driver_.state(), call->caller().name, request));
    auto work = std::make_shared<Subscription>(
        AnswerRelay(driver_, request, [call](const auto& response) { call->Reply(response); }));
    call->OnEnded([work] {});  // Keeps it for as long as the call lasts.
    return absl::OkStatus();
  });
}

std::vector<std::string> Peers::Names() {
  const State& state = driver_.state();
  std::set<std::string> names = {state.settings.node};
  for (const auto& peer : state.roster->addresses()) names.insert(peer.first);
  return {names.begin(), names.end()};
}

Subscription Peers::Ask(const std::string& node, const wire::RelayRequest& request,
                        const Done& done, absl::Duration answer_time) {
  const State& state = driver_.state();
  if (node == state.settings.node) return AnswerRelay(driver_, request, done);
  const BootTime asked_at = state.now.boot;
  const std::string* address = Find(state.roster->addresses(), node);
  if (address == nullptr || address->empty()) {
    NoteResult(node, asked_at, /*ok=*/false);
    return driver_.loop().After({},
                                [done] { done(absl::NotFoundError("its address is not known")); });
  }
  const auto key = std::pair(node, *address);
  if (!channels_.contains(key)) {
    channels_.emplace(key, driver_.dialer().Dial(
                               {*address, NodeServerName(node), kConnectTimeout, kNetworkTimeout}));
  }
  return Owning(channels_.at(key).Unary<wire::RelayResponse>(
      request, FromProto(request.wait()) + answer_time,
      [this, key, asked_at, done](const auto& response) {
        // A handshake that is only slow, as when there are hundreds, is left to finish.
        // A connection that has outlasted its certificate is no use either.
        if (absl::IsUnavailable(response.status()) || absl::IsUnauthenticated(response.status()))
          channels_.erase(key);
        NoteResult(key.first, asked_at, response.ok());
        done(response);
      }));
}

absl::Duration Peers::SilenceOf(const std::string& node) const {
  const Outage* outage = Find(outages_, node);
  return outage == nullptr ? absl::ZeroDuration() : outage->last_failure - outage->since;
}

void Peers::NoteResult(const std::string& node, BootTime asked_at, bool ok) {
  const Outage* outage = Find(outages_, node);
  if (ok) {
    outages_.erase(node);
  } else {
    const bool continues = outage != nullptr && asked_at - outage->last_failure < kOutageGap;
    outages_[node] = {continues ? outage->since : asked_at, BootNow()};
  }
}

}  // namespace allstop::agent
