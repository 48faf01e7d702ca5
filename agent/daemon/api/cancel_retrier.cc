#include "agent/daemon/api/cancel_retrier.h"

#include "common/os/system.h"

namespace allstop::agent {
namespace {

constexpr absl::Duration kBetweenTries = absl::Seconds(1);

}  // namespace

CancelRetrier::CancelRetrier(Driver& driver, Peers& peers) : driver_(driver), peers_(peers) {
  for (const auto& [id, part] : driver.state().parts.at_hand()) {
    if (part.record.released() || part.report().cancel().cause().kind() != v1::Cause::REQUESTED)
      continue;
    Errand& errand = errands_[id];
    errand.since = BootNow();
    errand.timer = driver.loop().After(kBetweenTries, [this, job_id = id] { Try(job_id); });
  }
}

void CancelRetrier::Deliver(const std::string& job_id) {
  Errand& errand = errands_[job_id];
  errand.since = BootNow();
  errand.relay.reset();
  errand.timer = driver_.loop().After({}, [this, job_id] { Try(job_id); });
}

void CancelRetrier::Try(const std::string& job_id) {
  const State& state = driver_.state();
  Errand& errand = errands_.at(job_id);
  const Part* part = Find(state.parts, job_id);
  // The report of the cancel went ahead of any later heartbeat, so the head that echoed one has it.
  const auto& lease = state.lease.lease();
  const bool with_the_head = lease && FromProto(lease->renewed_at()) > errand.since;
  if (with_the_head || part == nullptr || !part->report().has_cancel()) {
    errands_.erase(job_id);
    return;
  }
  errand.relay.emplace(driver_, peers_,
                       Relay::Request{.job_ids = {job_id}, .cancel = part->report().cancel()},
                       [this, job_id](const auto&) { OnTried(job_id); });
}

void CancelRetrier::OnTried(const std::string& job_id) {
  Errand& errand = errands_.at(job_id);
  const bool done = errand.relay->heard_from_all();
  errand.timer =
      driver_.loop().After(done ? absl::ZeroDuration() : kBetweenTries, [this, job_id, done] {
        if (!done) return Try(job_id);
        errands_.erase(job_id);
      });
}

}  // namespace allstop::agent
