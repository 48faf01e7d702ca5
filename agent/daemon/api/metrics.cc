#include "agent/daemon/api/metrics.h"

#include "common/base/version.h"
#include "common/metrics/endpoint.h"

namespace allstop::agent {
namespace {

using metrics::Labels;
using metrics::Page;
using metrics::Samples;

Labels Rung(const char* name) { return {{"rung", name}}; }
Labels InState(const char* name) { return {{"state", name}}; }

// What has happened since this agent started, from the changes between rounds of events.
class History {
 public:
  explicit History(Driver& driver)
      : state_(driver.state()), watch_(driver.Observe([this] { CatchUp(); })) {}

  void Write(Page& page) {
    CatchUp();
    page.Counters("allstop_agent_parts_ended_total",
                  "Parts that were seen gone, by the last rung of the ladder that they needed.",
                  parts_);
    page.Histogram("allstop_agent_ladder_duration_seconds",
                   "From a part's first signal until it was seen gone.", ladders_);
    page.Counter("allstop_agent_lease_expirations_total",
                 "Times that the lease ran out, with or without jobs.", expirations_);
  }

 private:
  void CatchUp() {
    if (state_.lease.expired() && !expired_) ++expirations_;
    expired_ = state_.lease.expired();

    for (auto id = open_.begin(); id != open_.end();) {
      const Part* part = Find(state_.parts, *id);
      if (part != nullptr && part->gone()) CountEnd(part->report().receipt());
      id = part == nullptr || part->gone() ? open_.erase(id) : std::next(id);
    }
    for (const std::string& id : state_.active) {
      if (!state_.parts.at(id).gone()) open_.insert(id);
    }
  }

  void CountEnd(const v1::Receipt& receipt) {
    if (!receipt.has_signal_time() && !receipt.has_kill_time()) {
      ++parts_[Rung("none")];
      return;
    }
    ++parts_[Rung(receipt.has_kill_time() ? "kill" : "signal")];
    const auto& first = receipt.has_signal_time() ? receipt.signal_time() : receipt.kill_time();
    ladders_.Observe(FromProto(receipt.gone_time()) - FromProto(first));
  }

  const State& state_;
  std::set<std::string> open_;
  Samples parts_ = {{Rung("none"), 0}, {Rung("signal"), 0}, {Rung("kill"), 0}};
  metrics::DurationHistogram ladders_;
  bool expired_ = false;
  int64_t expirations_ = 0;
  Subscription watch_;
};

void WriteParts(const State& state, Page& page) {
  Samples parts = {{InState("running"), 0}, {InState("stopping"), 0}, {InState("stuck"), 0}};
  for (const auto& [id, part] : state.parts) {
    const v1::Part::Outcome outcome = part.report().outcome();
    if (outcome == v1::Part::OUTCOME_UNSPECIFIED) ++parts[InState("running")];
    if (outcome == v1::Part::PENDING) ++parts[InState("stopping")];
    if (outcome == v1::Part::STUCK) ++parts[InState("stuck")];
  }
  page.Gauges("allstop_agent_parts", "Parts that are not gone.", parts);
}

void WriteLease(const State& state, Page& page) {
  const std::optional<wire::Lease>& lease = state.lease.lease();
  if (!lease) return;
  page.Gauge("allstop_agent_lease_age_seconds", "Since the head last renewed the lease.",
             absl::ToDoubleSeconds(state.now.boot - FromProto(lease->renewed_at())));
  page.Gauge("allstop_agent_lease_remaining_seconds",
             "Until the node kills its jobs, slack and holds included.",
             std::max(0.0, absl::ToDoubleSeconds(state.lease.deadline() - state.now.boot)));
}

}  // namespace

absl::StatusOr<Subscription> ServeMetrics(Driver& driver, const PreemptionWatcher& preemption) {
  const std::string& listen = driver.config().monitoring.metrics_listen;
  if (listen.empty()) return Subscription();
  const auto history = std::make_shared<History>(driver);
  return metrics::Serve(driver.loop(), listen, [&driver, &preemption, history](Page& page) {
    const State& state = driver.state();
    page.Gauges("allstop_agent_build_info", "Always 1.", {{Labels{{"version", ReleaseName()}}, 1}});
    page.Gauge("allstop_agent_store_healthy", "0 while writes to the store fail or hang.",
               state.journal.error().ok());
    page.Gauge("allstop_agent_connected", "1 while the stream to the head is up.", state.link.up());
    if (const std::optional<absl::Status>& health = preemption.health()) {
      page.Gauge("allstop_agent_preemption_watch_healthy",
                 "0 if the last look for a preemption notice failed.", health->ok());
    }
    history->Write(page);
    WriteParts(state, page);
    WriteLease(state, page);
  });
}

}  // namespace allstop::agent
