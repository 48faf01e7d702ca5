#include "agent/daemon/core/core.h"

#include "agent/daemon/core/keepers.h"
#include "agent/daemon/core/link.h"
#include "agent/daemon/core/parts.h"
#include "agent/daemon/core/records.h"
#include "common/base/duration.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"

namespace allstop::agent {
namespace {

constexpr absl::Duration kLeaseSettling = absl::Seconds(1);
// What a preempted node keeps of its warning, to kill, verify and report.
constexpr absl::Duration kPreemptionReserve = absl::Seconds(5);
// A power-off waits this much longer than the ladders should take.
constexpr absl::Duration kLadderAllowance = absl::Seconds(5);

void Resume(State& state, Part& part, const PartTrace* trace) {
  const bool same_boot = part.record.boot_id() == state.settings.boot_id;
  if (!part.may_have_started() || (part.gone() && !same_boot)) return;
  if (!same_boot) return OnRebooted(state, part, trace != nullptr && trace->has_resources);
  part.gone() ? FindKeeper(state, part) : Keep(state, part);
  state.lease_settles_at = state.clock.now() + kLeaseSettling;
}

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

}  // namespace

void SetTime(State& state, const Instant& now) {
  state.now = now;
  state.clock.Advance(now.boot);
}

void Recover(State& state, const Traces& traces) {
  for (const auto& [id, trace] : traces.directories) {
    if (!state.parts.contains(id)) RebuildRecord(state, id, trace);
  }
  for (auto& [id, part] : state.parts.at_hand()) Resume(state, part, Find(traces.directories, id));
  for (const std::string& name : traces.cgroups) {
    const std::optional<std::string> id = JobOfCgroup(name);
    if (id && !state.parts.contains(*id)) {
      AdoptOrphan(state, *id, CgroupRoot(state), /*only_processes=*/false);
    }
  }
  for (const auto& [id, trace] : traces.directories) {
    if (!state.parts.contains(id)) DeclareLost(state, id);
  }
}

void OnWritten(State& state, const absl::Status& status) {
  if (status.ok() != state.journal.error().ok()) HeartbeatSoon(state);
  state.journal.OnWritten(status, state.clock.now());
}

void OnPreemptionNotice(State& state, std::optional<absl::Duration> time_left) {
  if (state.preempted == time_left.has_value()) return;
  state.preempted = time_left.has_value();
  HeartbeatSoon(state);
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
    if (!EndsOnlyOnePart(cancel.cause(), part.report().job().spec()) &&
        !Completed(part.report().receipt())) {
      RelayUnlessTheHeadDoes(state, part);
    }
  }
}

Effects TakeEffects(State& state) {
  EnforceLease(state);
  BootTime wake_at = kNever;
  for (auto id = state.active.begin(); id != state.active.end();) {
    Part& part = state.parts.at(*id);
    if (part.pending) TryStart(state, part);
    if (part.keeper) Supervise(state, part);
    if (state.now.boot >= part.relay_at) {
      part.relay_at = kNever;
      state.effects.relays.push_back(*id);
    }
    if (state.now.boot < part.quiet_until) wake_at = std::min(wake_at, part.quiet_until);
    const bool busy = part.pending || part.keeper || part.relay_at != kNever;
    id = busy ? std::next(id) : state.active.erase(id);
  }
  wake_at = std::min(wake_at, MaintainLink(state));
  state.effects.write = state.journal.TakeWrite(state.clock.now());

  const bool ticking =
      !state.active.empty() || !state.journal.idle() || state.lease.may_power_off();
  const absl::Duration sleep =
      std::min(ticking ? AwakeClock::kTick : kNever, state.journal.LingerLeft(state.clock.now()));
  state.effects.wake_at = std::min(wake_at, state.now.boot + sleep);
  return std::exchange(state.effects, {});
}

}  // namespace allstop::agent
