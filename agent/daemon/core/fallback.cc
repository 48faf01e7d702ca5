#include "agent/daemon/core/fallback.h"

#include <algorithm>

#include "agent/daemon/core/parts.h"
#include "agent/daemon/core/records.h"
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

// So that the next boot can tell a head. It is stored well ahead, since the power-off waits for no
// disk.
void NoteSelfFence(State& state) {
  if (state.record->self_fence().boot_id() == state.settings.boot_id) return;
  wire::SelfFence& fence = *EditAgentRecord(state).mutable_self_fence();
  fence.set_boot_id(state.settings.boot_id);
  *fence.mutable_time() = ToProto(state.now.wall - (state.now.boot - *state.lease.expired_at()));
  fence.set_action(state.lease.policy().action());
}

}  // namespace

void EnforceLease(State& state) {
  if (state.ordered_fence != v1::FallbackPolicy::ACTION_UNSPECIFIED) {
    state.effects.power_off = state.ordered_fence;
  }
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
  const BootTime power_off_time = state.lease.PowerOffTime(survivors);
  if (power_off_time != kNever) NoteSelfFence(state);
  if (state.now.boot >= std::max(power_off_time, ladders_end) && !state.effects.power_off) {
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
  LeaveAllJobs(state, AboutThisNode(state, v1::Cause::PREEMPTED, warning).cause(), room);
}

}  // namespace allstop::agent
