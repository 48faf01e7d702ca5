#include "agent/daemon/core/fallback.h"

#include <algorithm>

#include "agent/daemon/core/parts.h"
#include "agent/daemon/core/views.h"
#include "common/base/duration.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"

namespace allstop::agent {
namespace {

// What a preempted node keeps of its warning, to kill, verify and report.
constexpr absl::Duration kPreemptionReserve = absl::Seconds(5);
// A power-off waits this much longer than the ladders should take.
constexpr absl::Duration kLadderAllowance = absl::Seconds(5);

}  // namespace

void EnforceLease(State& state) {
  if (state.clock.now() < state.lease_settles_at) return;
  const bool was_expired = state.lease.expired();
  state.lease.Advance(state.now.boot);
  if (!state.lease.expired()) return;
  if (!was_expired) state.effects.log_lines.push_back({"the lease has run out"});

  bool survivors = false;
  BootTime ladders_end = -kNever;
  for (const std::string& id : state.active) {
    Part& part = state.parts.at(id);
    const wire::PartReport& report = part.report();
    if (!part.gone() && !report.has_cancel()) CancelPart(state, part, HeadLost(state));
    survivors = survivors || HasLocalSurvivors(report.outcome(), report.receipt());
    if (part.gone() || report.outcome() == v1::Part::STUCK) continue;
    ladders_end = std::max(ladders_end, *state.lease.expired_at() + kLadderAllowance +
                                            FromProto(StopPolicyOf(part).grace()) +
                                            FromProto(state.lease.policy().kill_timeout()));
  }
  if (state.now.boot >= std::max(state.lease.PowerOffTime(survivors), ladders_end)) {
    state.effects.power_off = state.lease.policy().action();
  }
}

void OnPreemptionNotice(State& state, std::optional<absl::Duration> time_left) {
  if (state.preempted == time_left.has_value()) return;
  state.preempted = time_left.has_value();
  state.link.HeartbeatSoon();
  if (!time_left) return;
  const std::string warning = "the cloud takes the node away in " + ShowDuration(*time_left);
  state.effects.log_lines.push_back({warning});
  const absl::Duration room = *time_left - std::min(kPreemptionReserve, *time_left / 4);
  for (const std::string& id : state.active) {
    Part& part = state.parts.at(id);
    if (part.gone()) continue;
    wire::Cancel cancel;
    *cancel.mutable_cause() =
        MakeCause(v1::Cause::PREEMPTED, state.settings.node, warning, state.now.wall);
    *cancel.mutable_policy()->mutable_grace() =
        ToProto(std::min(room, FromProto(StopPolicyOf(part).grace())));
    CancelPart(state, part, cancel);
    // An agent that has lost the job's header cannot tell whether the job goes on without it.
    if (part.report().has_job() && !EndsOnlyOnePart(cancel.cause(), part.report().job().spec()) &&
        !Completed(part.report().receipt())) {
      RelayUnlessTheHeadDoes(state, part);
    }
  }
}

}  // namespace allstop::agent
