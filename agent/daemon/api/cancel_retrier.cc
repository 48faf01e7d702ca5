#include "agent/daemon/api/cancel_retrier.h"

#include "agent/daemon/core/views.h"
#include "common/model/outcome.h"
#include "common/os/system.h"

namespace allstop::agent {
namespace {

constexpr absl::Duration kBetweenTries = absl::Seconds(1);
constexpr absl::Duration kPausePerNode = absl::Microseconds(500);

}  // namespace

CancelRetrier::CancelRetrier(Driver& driver, Peers& peers) : driver_(driver), peers_(peers) {
  for (const auto& [id, part] : driver.state().parts) {
    if (part.record->released() || !IsWanted(part.report().cancel().cause())) continue;
    Retry& retry = retries_[id];
    retry.since = BootNow();
    retry.timer = driver.loop().After(kBetweenTries, [this, job_id = id] { Try(job_id); });
  }
}

void CancelRetrier::Deliver(const std::string& job_id) {
  Retry& retry = retries_[job_id];
  retry.since = BootNow();
  retry.delivered = false;
  retry.relay.reset();
  retry.timer = driver_.loop().After({}, [this, job_id] { Try(job_id); });
}

bool CancelRetrier::TakeOver(const std::string& job_id) {
  if (!std::exchange(retries_[job_id].taken_over, true)) Deliver(job_id);
  return retries_.at(job_id).delivered;
}

void CancelRetrier::Try(const std::string& job_id) {
  const State& state = driver_.state();
  Retry& retry = retries_.at(job_id);
  // A part that has left memory was released, so the head has its cancel.
  const wire::Cancel* cancel = FindCancel(state, job_id);
  // The report of the cancel goes ahead of any later heartbeat, so the head that echoed one has it.
  // A cancel that waits for a look-up has not been reported yet.
  if (state.deferred.contains(job_id)) retry.since = state.now.boot;
  const auto& lease = state.lease.lease();
  const bool with_the_head = lease && FromProto(lease->renewed_at()) > retry.since;
  if (with_the_head || cancel == nullptr) {
    retries_.erase(job_id);
    return;
  }
  if (retry.delivered) return OnTried(job_id, /*done=*/true);
  const std::string hub = peers_.HubFor(job_id);
  if (hub == state.settings.node) retry.taken_over = true;
  if (!retry.taken_over && peers_.TakesAllHubs(MostNodesOf(state, job_id))) {
    wire::RelayRequest request;
    request.add_job_ids(job_id);
    *request.mutable_cancel() = *cancel;
    request.set_deliver(true);
    retry.timer =
        peers_.Ask(hub, request, [this, job_id](const absl::StatusOr<wire::RelayResponse>& answer) {
          OnTried(job_id, answer.ok() && answer->delivered());
        });
    return;
  }
  retry.relay.emplace(driver_, peers_, Relay::Request{.job_ids = {job_id}, .cancel = *cancel},
                      [this, job_id](const auto&) {
                        OnTried(job_id, retries_.at(job_id).relay->heard_from_all());
                      });
}

void CancelRetrier::OnTried(const std::string& job_id, bool done) {
  Retry& retry = retries_.at(job_id);
  retry.delivered = done;
  const bool leave = done && !retry.taken_over;
  const absl::Duration pause = kBetweenTries + kPausePerNode * MostNodesOf(driver_.state(), job_id);
  retry.timer = driver_.loop().After(leave ? absl::ZeroDuration() : pause, [this, job_id, leave] {
    if (!leave) return Try(job_id);
    retries_.erase(job_id);
  });
}

}  // namespace allstop::agent
