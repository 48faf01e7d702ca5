#include "agent/daemon/core/shutdown.h"

#include <algorithm>

#include "agent/daemon/core/parts.h"
#include "agent/daemon/core/views.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"

namespace allstop::agent {
namespace {

// For a head that does not answer, if it has heard of the end of every part.
constexpr absl::Duration kIdlePatience = absl::Seconds(2);
// Beyond the ladders' own times.
constexpr absl::Duration kShutdownAllowance = absl::Seconds(10);

bool IsAtWork(const State& state) {
  const auto at_work = [&](const std::string& id) {
    const Part& part = state.parts.at(id);
    const bool looking = IsSecondLookDue(part) && part.report().second_look().detail().empty();
    return (!part.gone() && part.report().outcome() != v1::Part::STUCK) || looking ||
           !state.journal.Settled(part.record.revision());
  };
  return !state.deferred.empty() || std::ranges::any_of(state.active, at_work);
}

// A head that is away for less than a lease must not come back to a silent node with an open part.
absl::Duration PatienceWithHead(const State& state) {
  const auto released = [](const auto& entry) { return entry.second.record->released(); };
  return std::ranges::all_of(state.parts, released) ? kIdlePatience
                                                    : LeaseWithSlack(state.lease.policy());
}

// A keeper stays until its part is gone. One that only waits for an admin or for something
// elsewhere would hold the shutdown up until its lease ran out, and then turn a reboot into a
// power-off. Its records are on disk, so the next boot takes the part up again.
void AbandonIdleKeepers(State& state) {
  for (const std::string& id : state.active) {
    const wire::PartReport& report = state.parts.at(id).report();
    if (IsHarmlesslyStuck(report.outcome(), report.receipt())) {
      state.effects.keeper_commands.push_back({KeeperCommand::Kind::kAbandon, id});
    }
  }
}

}  // namespace

void BeginShutdown(State& state) {
  absl::Duration longest_grace;
  for (const std::string& id : state.active) {
    longest_grace = std::max(longest_grace, FromProto(StopPolicyOf(state.parts.at(id)).grace()));
  }
  const v1::FallbackPolicy& policy = state.lease.policy();
  state.shutdown = {.deadline = state.now.boot + longest_grace + FromProto(policy.kill_timeout()) +
                                LeaseWithSlack(policy) + kShutdownAllowance};
  state.link.HeartbeatSoon();
  state.effects.log_lines.push_back({kShuttingDown});
  LeaveAllJobs(state, AboutThisNode(state, v1::Cause::NODE_LOST, kShuttingDown).cause(), kNever);
}

// The stream is ordered, so a renewal for a heartbeat that followed the last report shows that the
// head has that report, and that any order of its own has arrived.
bool AdvanceShutdown(State& state) {
  if (!state.shutdown) return false;
  Shutdown& shutdown = *state.shutdown;
  const BootTime now = state.now.boot;
  const bool at_work = IsAtWork(state);
  shutdown.idle_since = at_work ? kNever : std::min(shutdown.idle_since, now);
  if (at_work || !state.unreported.empty() || !state.link.up()) {
    shutdown.last_heartbeat = kNever;
  } else if (shutdown.last_heartbeat == kNever) {
    shutdown.last_heartbeat = now;
    state.link.HeartbeatSoon();
  }
  const bool heard = state.lease.lease() &&
                     FromProto(state.lease.lease()->renewed_at()) >= shutdown.last_heartbeat;
  if (!heard && now < std::min(shutdown.deadline, shutdown.idle_since + PatienceWithHead(state))) {
    return false;
  }
  AbandonIdleKeepers(state);
  return true;
}

}  // namespace allstop::agent
