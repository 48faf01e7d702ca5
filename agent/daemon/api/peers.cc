#include "agent/daemon/api/peers.h"

#include "agent/daemon/core/parts.h"
#include "common/model/abridge.h"
#include "common/model/policy.h"
#include "common/model/requests.h"
#include "common/os/system.h"

namespace allstop::agent {
namespace {

constexpr absl::Duration kConnectTimeout = absl::Seconds(20);
constexpr absl::Duration kNetworkTimeout = absl::Seconds(5);
// Failures further apart than this are separate outages.
constexpr absl::Duration kOutageGap = absl::Seconds(15);
// A peer whose answer is larger than 64 MiB would pass for silent, about everyone's jobs. Past this
// size the reports go without their hooks and labels, which the caller would not get anyway.
constexpr size_t kWholeReportBytes = size_t{8} << 20;

wire::RelayResponse ReportOn(const State& state, const std::vector<std::string>& ids) {
  wire::RelayResponse response;
  size_t bytes = 0;
  for (const std::string& id : ids) {
    const Part* part = Find(state.parts, id);
    if (part == nullptr) continue;
    wire::PartReport report = ReportWithoutHead(state, *part);
    bytes += report.ByteSizeLong();
    if (bytes > kWholeReportBytes) {
      if (report.has_job()) DropBulk(*report.mutable_job()->mutable_spec());
      if (report.has_receipt()) DropBulk(*report.mutable_receipt());
    }
    *response.add_reports() = report;
  }
  for (const std::string& id : HeaderlessJobs(state)) response.add_headerless_job_ids(id);
  return response;
}

absl::Status CheckRelay(const State& state, const std::string& caller,
                        const wire::RelayRequest& request) {
  if (!state.roster.addresses().contains(caller)) {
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
        AskSelf(request, [call](const auto& response) { call->Reply(*response); }));
    call->OnEnded([work] {});  // Keeps it for as long as the call lasts.
    return absl::OkStatus();
  });
}

std::vector<std::string> Peers::Names() {
  const State& state = driver_.state();
  std::set<std::string> names = {state.settings.node};
  for (const auto& peer : state.roster.addresses()) names.insert(peer.first);
  return {names.begin(), names.end()};
}

Subscription Peers::Ask(const std::string& node, const wire::RelayRequest& request,
                        const Done& done, absl::Duration answer_time) {
  const State& state = driver_.state();
  if (node == state.settings.node) return AskSelf(request, done);
  const BootTime asked_at = state.now.boot;
  const std::string* address = Find(state.roster.addresses(), node);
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
  return Holding(channels_.at(key).Unary<wire::RelayResponse>(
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

Subscription Peers::AskSelf(const wire::RelayRequest& request, const Done& done) {
  State& state = driver_.state();
  std::vector<std::string> ids(request.job_ids().begin(), request.job_ids().end());
  if (request.has_cancel()) {
    for (const std::string& id : ids) CancelWithoutHead(state, id, request.cancel());
  }
  if (!request.label_selector().empty()) {
    for (const std::string& id : SelectJobs(state, request.label_selector())) ids.push_back(id);
  }
  // The observer runs in every round of the loop, so it looks only at parts that can still change.
  std::map<std::string, v1::Part::Outcome> open;
  bool all_gone = true;
  for (const std::string& id : ids) {
    const Part* part = Find(state.parts, id);
    if (part != nullptr && OutcomeWithoutHead(state, *part) == v1::Part::VERIFIED) continue;
    all_gone = false;
    if (part != nullptr) open[id] = OutcomeWithoutHead(state, *part);
  }

  const BootTime until =
      state.now.boot + (all_gone ? absl::ZeroDuration() : FromProto(request.wait()));
  auto observer = [&state, ids, open, until, done, revision = state.journal.latest(),
                   answered = false]() mutable {
    const bool news =
        BootNow() >= until || std::any_of(open.begin(), open.end(), [&](const auto& before) {
          return OutcomeWithoutHead(state, state.parts.at(before.first)) != before.second;
        });
    if (!news || !state.journal.Settled(revision) || std::exchange(answered, true)) return;
    wire::RelayResponse response = ReportOn(state, ids);
    if (!state.journal.Stored(revision)) response.set_store_error(MessageOf(state.journal.error()));
    done(response);
  };
  return Holding(std::pair(driver_.Observe(observer), driver_.loop().At(until, [] {})));
}

}  // namespace allstop::agent
