#include "common/rpc/heads.h"

#include <algorithm>
#include <map>
#include <optional>

#include "absl/strings/str_join.h"
#include "allstop/v1/node_service.pb.h"
#include "common/os/system.h"

namespace allstop::rpc {

// The connections, which calls share.
struct Heads::Pool {
  const Channel& ChannelTo(const Target& target) {
    auto kept = channels.find(target.address);
    if (kept == channels.end() || kept->second.first != target || kept->second.second.failed()) {
      kept =
          channels.insert_or_assign(target.address, std::pair(target, dialer.Dial(target))).first;
    }
    return kept->second.second;
  }

  Dialer dialer;
  std::vector<std::string> addresses;
  std::map<std::string, std::pair<Target, Channel>> channels;
};

namespace {

constexpr absl::Duration kAskAgain = absl::Milliseconds(250);
// A head that was not there takes a while to start and be elected, and each try is a new
// connection.
constexpr absl::Duration kDialAgain = absl::Seconds(2);

bool StandsBy(const absl::Status& status) { return ReasonOf(status) == reason::kNotLeading; }

class Race : public ClientCall {
 public:
  Race(std::shared_ptr<Heads::Pool> pool, const Heads::Timing& timing, const Message& request,
       const Message& prototype, absl::Duration timeout, std::function<void(Message&)> on_response,
       Callee::Done on_done)
      : pool_(std::move(pool)),
        timing_(timing),
        request_(request.New()),
        prototype_(prototype),
        deadline_(BootNow() + timeout),
        on_response_(std::move(on_response)),
        on_done_(std::move(on_done)) {
    request_->CopyFrom(request);
    for (const std::string& address : pool_->addresses) entrants_.push_back({address});
    for (Entrant& entrant : entrants_) Ask(entrant);
  }

  // Whoever gives up on a call has doubts about its connection.
  ~Race() override {
    for (const Entrant& entrant : entrants_) {
      if (entrant.call) pool_->channels.erase(entrant.address);
    }
  }

  void Write(const Message& request) override {
    if (winner_ != nullptr && winner_->call) winner_->call->Write(request);
  }

 private:
  struct Entrant {
    std::string address;
    std::unique_ptr<ClientCall> call;
    Subscription pause;
    // Of its last call.
    absl::Status failure;
  };

  const Channel& ChannelTo(const Entrant& entrant) {
    return pool_->ChannelTo(
        {entrant.address, kHeadServerName, timing_.connect_timeout, timing_.network_timeout});
  }

  // Either callback may destroy the race, so each call has copies of its own.
  void Ask(Entrant& entrant) {
    entrant.call = ChannelTo(entrant).Start(
        *request_, prototype_, deadline_ - BootNow(),
        [this, &entrant, pass_on = on_response_](Message& response) {
          if (winner_ == nullptr) Choose(entrant);
          pass_on(response);
        },
        [this, &entrant, pass_on = on_done_](const absl::Status& status) {
          if (const std::optional<absl::Status> result = OnEnded(entrant, status)) pass_on(*result);
        });
  }

  void Choose(Entrant& winner) {
    winner_ = &winner;
    request_.reset();
    LeaveOthers();
    for (Entrant& other : entrants_) {
      if (&other != &winner) ProbeLater(other);
    }
  }

  void LeaveOthers() {
    for (Entrant& other : entrants_) {
      other.pause = {};
      if (&other != winner_) other.call.reset();
    }
  }

  void ProbeLater(Entrant& other) {
    other.pause = pool_->dialer.loop().After(timing_.probe_interval, [this, &other] {
      v1::ListNodeSetsRequest probe;
      probe.set_page_size(1);
      other.call = ChannelTo(other).Unary<v1::ListNodeSetsResponse>(
          probe, timing_.connect_timeout, [this, &other, pass_on = on_done_](const auto& answer) {
            EndCall(other, answer.status());
            if (IsUnreachable(answer.status())) return ProbeLater(other);
            const absl::Status moved = absl::UnavailableError(other.address + " leads now");
            if (const std::optional<absl::Status> result = OnEnded(*winner_, moved))
              pass_on(*result);
          });
    });
  }

  void EndCall(Entrant& entrant, const absl::Status& status) {
    entrant.call.reset();
    if (IsUnreachable(status) && !StandsBy(status)) pool_->channels.erase(entrant.address);
  }

  // Returns the result of the whole call, once there is one.
  std::optional<absl::Status> OnEnded(Entrant& entrant, const absl::Status& status) {
    EndCall(entrant, status);
    if (winner_ != nullptr || !IsUnreachable(status)) {
      winner_ = &entrant;
      LeaveOthers();
    }
    if (!IsUnreachable(status)) return status;
    entrant.failure =
        Annotate(status, absl::StrCat("the head at ", entrant.address,
                                      StandsBy(status) ? " does not lead" : " does not answer"));
    if (winner_ != nullptr) return entrant.failure;
    if (std::ranges::none_of(entrants_, &absl::Status::ok, &Entrant::failure)) {
      patience_end_ = std::min(patience_end_, BootNow() + timing_.election_patience);
    }
    if (WorthAskingAgain()) {
      const absl::Duration pause =
          StandsBy(status) ? kAskAgain
                           : std::clamp((deadline_ - BootNow()) / 2, kAskAgain, kDialAgain);
      entrant.pause = pool_->dialer.loop().After(pause, [this, &entrant] { Ask(entrant); });
      return std::nullopt;
    }
    for (Entrant& other : entrants_) other.pause = {};
    if (std::ranges::any_of(entrants_, [](const Entrant& one) { return one.call != nullptr; })) {
      return std::nullopt;
    }
    return Summary();
  }

  // While one head keeps the call waiting, another may come to lead.
  bool WorthAskingAgain() const {
    const BootTime then = BootNow() + kAskAgain;
    return then < deadline_ && std::ranges::any_of(entrants_, [&](const Entrant& one) {
             return one.failure.ok() || (StandsBy(one.failure) && then < patience_end_);
           });
  }

  // Heads that stand by all say much the same, and at length, so one speaks for them, last.
  absl::Status Summary() const {
    std::vector<absl::Status> failures;
    for (const Entrant& one : entrants_) {
      if (!StandsBy(one.failure)) failures.push_back(one.failure);
    }
    if (const auto standby = std::ranges::find_if(entrants_, StandsBy, &Entrant::failure);
        standby != entrants_.end()) {
      failures.push_back(standby->failure);
    }
    const auto add = [](std::string* out, const absl::Status& one) { *out += MessageOf(one); };
    const absl::Status all(failures.back().code(), absl::StrJoin(failures, "; ", add));
    return StandsBy(failures.back()) ? WithReason(all, reason::kNotLeading) : all;
  }

  const std::shared_ptr<Heads::Pool> pool_;
  const Heads::Timing timing_;
  std::unique_ptr<Message> request_;
  const Message& prototype_;
  const BootTime deadline_;
  // Set once every head has failed.
  BootTime patience_end_ = kNever;
  const std::function<void(Message&)> on_response_;
  const Callee::Done on_done_;
  std::vector<Entrant> entrants_;
  Entrant* winner_ = nullptr;
};

}  // namespace

Heads::Heads(const Dialer& dialer, const std::vector<std::string>& addresses)
    : pool_(std::make_shared<Pool>(Pool{dialer, addresses})) {}

std::unique_ptr<ClientCall> Heads::Start(const Message& request, const Message& response_prototype,
                                         absl::Duration timeout,
                                         std::function<void(Message&)> on_response,
                                         Done on_done) const {
  return std::make_unique<Race>(pool_, timing_, request, response_prototype, timeout,
                                std::move(on_response), std::move(on_done));
}

}  // namespace allstop::rpc
