#include "agent/daemon/api/peers.h"

#include <algorithm>

#include "agent/daemon/api/relay_answer.h"
#include "common/model/policy.h"
#include "common/model/requests.h"
#include "common/os/system.h"

namespace allstop::agent {
namespace {

// A machine that is gone fails by the network timeout. This one only keeps a slow handshake going.
constexpr absl::Duration kConnectTimeout = absl::Minutes(2);
constexpr absl::Duration kNetworkTimeout = absl::Seconds(5);
// Failures further apart than this are separate outages.
constexpr absl::Duration kOutageGap = absl::Seconds(15);
// A hub that has answered nothing for this long is more than busy.
constexpr absl::Duration kLongestSlowness = absl::Seconds(15);
// Longer than a round of questions to 10,000 nodes.
constexpr absl::Duration kBacklogPause = absl::Seconds(12);
constexpr absl::Duration kBacklogMemory = absl::Minutes(10);
constexpr int kMostHubsTried = 3;

absl::Status CheckRelay(const State& state, const std::string& caller,
                        const wire::RelayRequest& request) {
  if (!state.roster->addresses().contains(caller) && !state.roster->hubs().contains(caller)) {
    return absl::PermissionDeniedError(
        absl::StrCat(state.settings.node, " does not know ", caller, " as a node of its set"));
  }
  const std::string& self = state.settings.node;
  const bool passes_on =
      request.deliver() || (!request.for_node().empty() && request.for_node() != self);
  if (passes_on && !state.roster->hubs().contains(self)) return Refused(self, " is not a hub");
  RETURN_IF_ERROR(CheckJobIds(request.job_ids()).status());
  RETURN_IF_ERROR(CheckStopPolicy(request.cancel().policy()).status());
  return CheckTimeout(request.wait(), kNever).status();
}

}  // namespace

struct Peers::Detour {
  wire::RelayRequest request;
  Done done;
  BootTime asked_at;
  BootTime deadline;
  int tries = 0;
  Subscription call;
};

void Peers::Serve(rpc::Server& server, std::function<bool(const std::string&)> deliver) {
  deliver_ = std::move(deliver);
  server.Handle<wire::RelayRequest>([this](const auto& call, const auto& request) {
    RETURN_IF_ERROR(CheckRelay(driver_.state(), call->caller().name, request));
    const auto work = std::make_shared<Subscription>();
    if (request.for_node().empty() || request.for_node() == driver_.config().name) {
      *work = Answer(request, [call](const auto& response) { call->Reply(response); });
    } else {
      // The caller has to hear in time that it is the node that is silent, and not the hub.
      ASSIGN_OR_RETURN(const absl::Duration timeout,
                       CheckTimeout(ToProto(absl::Minutes(5)), call->time_left()));
      const auto pass_back = [call](const absl::StatusOr<wire::RelayResponse>& response) {
        if (response.ok()) return call->Reply(*response);
        wire::RelayResponse failure;
        failure.set_forward_error(absl::StrCat("through a hub: ", response.status().message()));
        failure.set_forward_code(static_cast<int>(response.status().code()));
        call->Reply(failure);
      };
      *work = AskDirectly(request.for_node(), request, pass_back, timeout);
    }
    call->OnEnded([work] {});  // Keeps it for as long as the call lasts.
    return absl::OkStatus();
  });
}

Subscription Peers::Answer(const wire::RelayRequest& request,
                           const std::function<void(const wire::RelayResponse&)>& done) {
  Repeated<std::string> to_deliver;
  if (request.deliver()) to_deliver = request.job_ids();
  return AnswerRelay(
      driver_, request,
      [this, done, to_deliver,
       want_addresses = request.want_addresses()](wire::RelayResponse response) {
        if (want_addresses) *response.mutable_addresses() = driver_.state().roster->addresses();
        if (!to_deliver.empty())
          response.set_delivered(std::ranges::count_if(to_deliver, deliver_) == to_deliver.size());
        done(response);
      });
}

std::vector<std::string> Peers::NamesIn(const wire::Roster& roster) {
  std::set<std::string> names = {driver_.config().name};
  for (const auto& peer : roster.addresses()) names.insert(peer.first);
  for (const auto& hub : roster.hubs()) names.insert(hub.first);
  return {names.begin(), names.end()};
}

Subscription Peers::Ask(const std::string& node, const wire::RelayRequest& request,
                        const Done& done, absl::Duration answer_time) {
  const State& state = driver_.state();
  if (node == state.settings.node) return Answer(request, done);
  const absl::Duration timeout = FromProto(request.wait()) + answer_time;
  const StringMap& hubs = state.roster->hubs();
  if (hubs.empty() || hubs.contains(node)) return AskDirectly(node, request, done, timeout);
  const auto detour =
      std::make_shared<Detour>(Detour{request, done, state.now.boot, state.now.boot + timeout});
  detour->request.set_for_node(node);
  AskThroughHub(*detour);
  return Owning(detour);
}

bool Peers::TakesAllHubs(size_t nodes) {
  const StringMap& hubs = driver_.state().roster->hubs();
  return !hubs.empty() && nodes >= hubs.size();
}

std::string Peers::HubFor(const std::string& name) {
  const State& state = driver_.state();
  if (std::exchange(hubs_digest_, state.roster->digest()) != hubs_digest_) {
    hubs_.clear();
    for (const auto& hub : state.roster->hubs()) hubs_.push_back(hub.first);
    std::ranges::sort(hubs_);
  }
  if (hubs_.empty()) return "";
  // A node that refuses one hub may have an old roster, or be cut off from just that hub. One that
  // is only slow keeps its hub, since another handshake would add to the load that makes it so.
  const Outage* own = Find(outages_, name);
  const size_t first =
      std::hash<std::string>()(name) % hubs_.size() + (own == nullptr ? 0 : own->refusals);
  // For the same reason, a few hubs that are quick do not get the shares of all that are slow.
  const std::string& usual = hubs_[first % hubs_.size()];
  const size_t reach = IsLost(usual) ? hubs_.size() : kMostHubsTried;
  for (size_t i = 0; i < reach; ++i) {
    const std::string& hub = hubs_[(first + i) % hubs_.size()];
    const Outage* outage = Find(outages_, hub);
    if (outage == nullptr || state.now.boot - outage->last_failure >= kOutageGap) return hub;
  }
  return usual;
}

bool Peers::IsLost(const std::string& hub) const {
  const Outage* outage = Find(outages_, hub);
  return outage != nullptr && (outage->refusals > 0 || SilenceOf(hub) >= kLongestSlowness);
}

void Peers::AskThroughHub(Detour& detour) {
  const std::string& node = detour.request.for_node();
  const std::string hub = HubFor(node);
  const absl::Duration left = detour.deadline - BootNow();
  if (hub.empty() || hub == driver_.config().name) {
    detour.call = AskDirectly(node, detour.request, detour.done, left);
    return;
  }
  const auto on_answer = [this, &detour](absl::StatusOr<wire::RelayResponse> response) {
    if (!response.ok() && ++detour.tries < kMostHubsTried && BootNow() < detour.deadline)
      return AskThroughHub(detour);
    if (response.ok() && !response->forward_error().empty())
      response = StatusFrom(response->forward_code(), response->forward_error(), "");
    NoteResult(detour.request.for_node(), detour.asked_at, response.status());
    Done(detour.done)(response);  // It may end the detour.
  };
  detour.call = AskDirectly(hub, detour.request, on_answer, left);
}

Subscription Peers::AskDirectly(const std::string& node, const wire::RelayRequest& request,
                                const Done& done, absl::Duration timeout) {
  const State& state = driver_.state();
  const BootTime asked_at = state.now.boot;
  const std::string* address =
      Find(state.roster->withheld() ? state.roster->hubs() : state.roster->addresses(), node);
  if (address == nullptr || address->empty()) {
    const absl::Status unknown = absl::NotFoundError("its address is not known");
    NoteResult(node, asked_at, unknown);
    return driver_.loop().After({}, [done, unknown] { done(unknown); });
  }
  const auto key = std::pair(node, *address);
  if (!channels_.contains(key)) Connect(key, request);
  return Owning(channels_.at(key).channel.Unary<wire::RelayResponse>(
      request, timeout, [this, key, asked_at, done](const auto& response) {
        // A handshake that is only slow, as when there are hundreds, is left to finish.
        // A connection that has outlasted its certificate is no use either.
        if (absl::IsUnavailable(response.status()) || absl::IsUnauthenticated(response.status()))
          channels_.erase(key);
        NoteResult(key.first, asked_at, response.status());
        done(response);
      }));
}

// gRPC attends to a handshake only while a call waits for it, and a relay's calls are short. So a
// call of its own sees each connection through, and brings the cancel as soon as it can.
void Peers::Connect(const Key& key, const wire::RelayRequest& request) {
  wire::RelayRequest first;
  first.set_for_node(request.for_node() == key.first ? key.first : "");
  if (request.has_cancel() && (request.for_node().empty() || request.for_node() == key.first)) {
    *first.mutable_job_ids() = request.job_ids();
    *first.mutable_cancel() = request.cancel();
  }
  const rpc::Channel channel = driver_.dialer().Dial(
      {key.second, NodeServerName(key.first), kConnectTimeout, kNetworkTimeout});
  channels_.emplace(
      key, Connection{channel, channel.Unary<wire::RelayResponse>(
                                   first, kConnectTimeout, [this, key](const auto& response) {
                                     if (absl::IsUnavailable(response.status()))
                                       channels_.erase(Key(key));
                                   })});
}

absl::Duration Peers::SilenceOf(const std::string& node) const {
  const Outage* outage = Find(outages_, node);
  return outage == nullptr ? absl::ZeroDuration() : outage->last_failure - outage->since;
}

bool Peers::IsCatchingUp() const { return BootNow() - caught_up_at_ < kBacklogPause; }

// Each node counts once, so that one which keeps coming and going holds up no verdict.
void Peers::NoteCaughtUp(const std::string& node) {
  if (BootNow() - caught_up_at_ >= kBacklogMemory) caught_up_.clear();
  if (caught_up_.insert(node).second) caught_up_at_ = BootNow();
}

void Peers::NoteResult(const std::string& node, BootTime asked_at, const absl::Status& result) {
  const Outage* outage = Find(outages_, node);
  const BootTime* answered_at = Find(hubs_answered_at_, node);
  if (result.ok()) {
    if (SilenceOf(node) >= kLongestSlowness) NoteCaughtUp(node);
    outages_.erase(node);
    if (driver_.state().roster->hubs().contains(node)) hubs_answered_at_[node] = BootNow();
  } else if (answered_at == nullptr || *answered_at <= asked_at) {
    const bool continues = outage != nullptr && asked_at - outage->last_failure < kOutageGap;
    const size_t refusals =
        (continues ? outage->refusals : 0) + (absl::IsDeadlineExceeded(result) ? 0 : 1);
    outages_[node] = {continues ? outage->since : asked_at, BootNow(), refusals};
  }
}

}  // namespace allstop::agent
