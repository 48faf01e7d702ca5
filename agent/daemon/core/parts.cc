#include "agent/daemon/core/parts.h"

#include <algorithm>
#include <utility>

#include "agent/daemon/core/keepers.h"
#include "agent/daemon/core/records.h"
#include "agent/daemon/core/second_looks.h"
#include "agent/daemon/core/views.h"
#include "common/base/printable.h"
#include "common/model/holders.h"
#include "common/model/names.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "common/model/start_check.h"

namespace allstop::agent {

Part& AddPart(State& state, const std::string& job_id) {
  wire::AgentPartRecord record;
  record.mutable_report()->set_job_id(job_id);
  record.set_boot_id(state.settings.boot_id);
  return InsertPart(state, std::move(record));
}

void TryStart(State& state, Part& part) {
  if (state.preempted) {
    return CancelPart(
        state, part,
        AboutThisNode(state, v1::Cause::PREEMPTED, "the cloud is taking the node away"));
  }
  if (state.shutdown) {
    return CancelPart(state, part, AboutThisNode(state, v1::Cause::NODE_LOST, kShuttingDown));
  }
  if (!state.journal.Settled(part.record.revision())) return;
  if (!state.journal.Stored(part.record.revision())) {
    return FailStart(state, part,
                     "the agent cannot record it: " + MessageOf(state.journal.error()));
  }
  // An order may have lain in a buffer, with its cancel right behind it. So the start needs a
  // recent renewal for a heartbeat that left after the order came: any earlier cancel precedes
  // that.
  if (!state.lease.lease() || state.now.boot >= state.lease.deadline()) return;
  const BootTime confirmed = FromProto(state.lease.lease()->renewed_at());
  const absl::Duration window = std::max(HeartbeatInterval(state.lease.policy()), absl::Seconds(1));
  if (confirmed < part.pending->ordered_at || state.now.boot - confirmed > window) return;
  Launch(state, part, std::exchange(part.pending, std::nullopt)->start);
}

v1::Receipt FailedStart(const std::string& error) {
  v1::Receipt receipt;
  receipt.set_ended_by_itself(true);
  receipt.set_exit_code(kOwnFailure);
  receipt.set_error(Printable("the part could not start: " + error));
  return receipt;
}

void FailStart(State& state, Part& part, const std::string& error) {
  *Edit(state, part).mutable_report()->mutable_receipt() = FailedStart(error);
  DeclareNeverStarted(state, part);
}

void DeclareGone(State& state, Part& part, const std::string& resource,
                 const std::string& evidence) {
  wire::PartReport& report = *Edit(state, part).mutable_report();
  report.set_outcome(v1::Part::VERIFIED);
  v1::Receipt& receipt = *report.mutable_receipt();
  *receipt.mutable_gone_time() = ToProto(state.now.wall);
  receipt.clear_checks();
  receipt.clear_survivors();
  receipt.clear_survivor_count();
  AddCheck(receipt, resource, v1::Check::GONE, evidence);
  part.pending.reset();
  part.keeper.reset();
  OweSecondLook(state, part);
  Announce(state, part);
}

void DeclareNeverStarted(State& state, Part& part) {
  Edit(state, part).clear_cgroup();
  Edit(state, part).clear_uncontained();
  DeclareGone(state, part, kStartCheck, "the part never started, and now never will");
}

wire::Cancel AboutThisNode(const State& state, v1::Cause::Kind kind, const std::string& reason) {
  wire::Cancel cancel;
  *cancel.mutable_cause() = MakeCause(kind, state.settings.node, reason, state.now.wall);
  return cancel;
}

wire::Cancel HeadLost(const State& state) {
  return AboutThisNode(state, v1::Cause::HEAD_LOST, "the lease ran out");
}

wire::Cancel Rebooted(const State& state) {
  return AboutThisNode(state, v1::Cause::NODE_LOST, "the node has rebooted");
}

bool MergeCancel(State& state, Part& part, const wire::Cancel& cancel) {
  const wire::PartReport& report = part.report();
  wire::Cancel merged = report.cancel();
  if (report.has_cancel()) {
    // A cause that may end only this part must not hide one that ends the whole job.
    // Nor may any hide one that asks for a second look.
    const bool widens = (IsAboutANode(merged.cause()) && IsWanted(cancel.cause())) ||
                        (report.has_second_look() && !AnswersForSuspects(merged.cause()) &&
                         AnswersForSuspects(cancel.cause()));
    if (widens) *merged.mutable_cause() = cancel.cause();
    if (!ShortenGrace(*merged.mutable_policy(), cancel.policy()) && !widens) return false;
  } else {
    // An unset field stands for the job's own setting. An agent that does not know the job leaves
    // it unset, for whoever does.
    const v1::StopPolicy base = report.has_job() ? StopPolicyOf(part) : v1::StopPolicy();
    *merged.mutable_cause() = cancel.cause();
    *merged.mutable_policy() = Override(base, cancel.policy());
  }
  *Edit(state, part).mutable_report()->mutable_cancel() = std::move(merged);
  ActivateSecondLook(state, part);
  return true;
}

void CancelPart(State& state, Part& part, const wire::Cancel& cancel) {
  if (!MergeCancel(state, part, cancel)) return;
  if (part.pending) return DeclareNeverStarted(state, part);
  if (part.keeper && !part.gone()) {
    wire::PartReport& report = *Edit(state, part).mutable_report();
    if (report.outcome() == v1::Part::OUTCOME_UNSPECIFIED) report.set_outcome(v1::Part::PENDING);
    OrderStop(state, part);
    const std::string cause = ChoiceName(v1::Cause::Kind_Name(report.cancel().cause().kind()));
    state.effects.log_lines.push_back({"stopping the job: " + cause, part.id()});
  }
  Announce(state, part);
}

void LeaveAllJobs(State& state, const v1::Cause& cause, absl::Duration longest_grace) {
  for (const std::string& id : state.active) {
    Part& part = state.parts.at(id);
    if (part.gone()) continue;
    wire::Cancel cancel;
    *cancel.mutable_cause() = cause;
    *cancel.mutable_policy()->mutable_grace() =
        ToProto(std::min(longest_grace, FromProto(StopPolicyOf(part).grace())));
    CancelPart(state, part, cancel);
    // An agent that has lost the job's header cannot tell whether the job goes on without it.
    if (part.report().has_job() && !EndsOnlyOnePart(cause, part.report().job().spec()) &&
        !Completed(part.report().receipt())) {
      RelayUnlessTheHeadDoes(state, part);
    }
  }
}

void RelayUnlessTheHeadDoes(State& state, Part& part) {
  constexpr absl::Duration kHeadsTurn = absl::Seconds(1);
  part.relay_at = state.now.boot + (state.link.up() ? kHeadsTurn : absl::ZeroDuration());
}

}  // namespace allstop::agent
