#include "agent/daemon/core/unrecorded.h"

#include "agent/daemon/core/parts.h"
#include "agent/daemon/core/recovery.h"
#include "common/base/time.h"
#include "common/model/outcome.h"
#include "common/model/start_check.h"

namespace allstop::agent {

Unrecorded Classify(const State& state, const wire::PartOrder& order) {
  const wire::Incarnation& given_to = order.incarnation();
  const bool same_boot = given_to.boot_id() == state.settings.boot_id;
  const bool same_state = given_to.state_id() == state.record->state_id();
  // A store can lose its newest records without any sign of damage.
  const bool lost = !same_state || order.started();
  if (!order.has_incarnation()) return Unrecorded::kNeverGiven;
  if (!same_state && !same_boot) return Unrecorded::kOfEarlierMachine;
  if (lost && (order.beyond_cgroup() || (same_boot && given_to.cgroup_root().empty()))) {
    return Unrecorded::kLost;
  }
  if (!same_boot) return lost ? Unrecorded::kLostAndRebooted : Unrecorded::kRebooted;
  return lost ? Unrecorded::kOrphan : Unrecorded::kNotStarted;
}

std::optional<wire::PartReport> ReportWithoutHistory(const State& state,
                                                     const wire::PartOrder& order,
                                                     const absl::Status& error) {
  const Unrecorded kind = Classify(state, order);
  // An orphan's processes may outlive their kill unseen. Any other doubt can wait until it is
  // cancelled, since the history may yet show that the part has succeeded.
  if (kind == Unrecorded::kOrphan || !(IsEvidentlyGone(kind) || order.has_cancel())) return {};

  wire::PartReport report;
  report.set_job_id(order.job_id());
  report.set_generation(order.generation());
  if (order.has_cancel()) *report.mutable_cancel() = order.cancel();
  v1::Receipt& receipt = *report.mutable_receipt();
  if (!IsEvidentlyGone(kind)) {
    report.set_outcome(v1::Part::STUCK);
    AddCheck(receipt, "record", v1::Check::UNKNOWN,
             "the agent cannot read its store: " + MessageOf(error));
    receipt.mutable_checks(0)->set_never_seen(
        kind == Unrecorded::kLostAndRebooted || kind == Unrecorded::kOfEarlierMachine ||
        (kind == Unrecorded::kNeverGiven && !order.started()));
    return report;
  }
  if (kind == Unrecorded::kRebooted) {
    if (!order.has_cancel()) *report.mutable_cancel() = Rebooted(state);
    AddCheck(receipt, kBootCheck, v1::Check::GONE, kRebootEndedAll);
  } else {
    if (!order.has_cancel())
      receipt = FailedStart("the agent cannot record it: " + MessageOf(error));
    AddCheck(receipt, kStartCheck, v1::Check::GONE, "the part does not run, and now never will");
  }
  if (order.has_start()) *report.mutable_job() = order.start().job();
  report.set_outcome(v1::Part::VERIFIED);
  *receipt.mutable_gone_time() = ToProto(state.now.wall);
  return report;
}

}  // namespace allstop::agent
