// Bounded: a node without a head kills its jobs in time. Answered: every node gets a verdict, and
// everything settles.
#include "common/base/find.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "common/model/second_look.h"
#include "head/core/fencing/trouble.h"
#include "tests/sim/agent.h"
#include "tests/sim/head.h"
#include "tests/sim/keeper.h"
#include "tests/sim/oracle.h"
#include "tests/sim/world.h"

namespace allstop::sim {
namespace {

// An agent whose keeper hangs first gives it a second to kill, and a new agent a second to show its
// lease. It looks at the time once a tick.
constexpr absl::Duration kAgentsPatience = absl::Milliseconds(1200);
constexpr absl::Duration kNewAgentsPatience = absl::Seconds(1);
constexpr absl::Duration kKeeperStartup = absl::Milliseconds(5);
// On a node with GPUs, one run of a helper comes before the ladder.
constexpr absl::Duration kSurvey = absl::Milliseconds(30);

}  // namespace

void Oracle::Watch() {
  for (const auto& [name, machine] : world_.machines) {
    if (machine.set == nullptr) continue;
    Observe(machine);
    for (const Process& process : machine.processes) {
      if (process.alive && process.killed_at == kNever) CheckBounded(machine, process);
    }
  }
  if (IsRunning(world_.head)) CheckVerdicts();
  world_.scheduler.After(AwakeClock::kTick, [this] { Watch(); });
}

// Exempt: the time in which neither the agent nor a keeper ran. The grace starts when one does.
void Oracle::CheckBounded(const Machine& machine, const Process& process) {
  const Time lease_end = nodes_[machine.name].lease_end;
  if (world_.now() < lease_end) return;
  Time ladder_start = kNever;
  for (const Keeper* keeper : machine.keepers) {
    if (keeper->job() != process.job || !keeper->running()) continue;
    ladder_start =
        std::min(ladder_start, std::max(lease_end, keeper->running_since() + kKeeperStartup));
  }
  // Exempt: an agent that has lost its state knows of no part until a head tells it, and then not
  // of the job's grace.
  absl::Duration grace = jobs_.at(process.job).longest_grace;
  if (machine.ever_wiped) {
    grace = FromProto(DefaultStopPolicy().grace());
  } else if (IsRunning(machine.agent) && !process.escaped && !process.remote) {
    // An agent kills only the part's own cgroup.
    const Time noticed = std::max(lease_end, machine.agent->running_since() + kNewAgentsPatience);
    ladder_start = std::min(ladder_start, noticed + kAgentsPatience);
  }
  if (world_.plan.has_gpus) ladder_start += kSurvey;
  if (world_.now() > ladder_start + grace) {
    world_.Fail("bounded: ", process.job, " on ", machine.name, " outlives its lease and grace");
  }
}

// No part of a cancelled job stays PENDING beyond the sum of its deadlines.
void Oracle::CheckVerdicts() {
  const head::State& state = world_.head->peek();
  for (const auto& [id, facts] : jobs_) {
    const head::Job* job = facts.accepted_at == kNever ? nullptr : world_.head->JobNamed(id);
    if (job == nullptr || job->open_parts == 0) continue;
    const absl::Duration allowed = sets_.at(job->record->job().node_set()).longest_verdict +
                                   facts.longest_grace + 2 * AwakeClock::kTick;
    for (const auto& [node, part] : job->parts) {
      const v1::Part::Outcome outcome = part.status().outcome();
      if (IsGone(outcome) || outcome == v1::Part::STUCK || part.overdue) continue;
      // A second look is asked for only once the other parts are gone, and is timed from then.
      if (AwaitsSecondLook(part.status()) && part.stop_time &&
          state.now() - *part.stop_time <= allowed) {
        continue;
      }
      // Exempt: an agent that acknowledges late gets the time for its ladder from then, and an
      // adopted job's deadlines count from its adoption.
      const Time since = std::max(facts.accepted_at, world_.head->running_since());
      const bool has_deadline = part.ladder_deadline &&
                                *part.ladder_deadline - state.now() <= allowed &&
                                state.now() <= *part.ladder_deadline + 2 * AwakeClock::kTick;
      if (world_.now() > since + allowed && !has_deadline && !job->record->recovered()) {
        world_.Fail("answered: ", id, " is still pending on ", node, " after every deadline");
      }
    }
  }
}

bool Oracle::MustEnd(const JobFacts& job) const {
  // Exempt: a cancel that is held only by agents whose machines are off.
  return job.accepted_at != kNever ||
         std::any_of(job.cancel_holders.begin(), job.cancel_holders.end(),
                     [&](const std::string& node) { return world_.machines.at(node).up(); });
}

std::string Oracle::Unsettled(bool everything) const {
  if (!IsRunning(world_.head)) return "answered: there is no head";
  for (const auto& [id, facts] : jobs_) {
    const head::Job* job = world_.head->JobNamed(id);
    const v1::Job::State shown = job == nullptr ? v1::Job::CANCELLED : job->record->job().state();
    if (shown == v1::Job::CANCELLING) return "answered: " + id + " is still being cancelled";
    if (!everything && !MustEnd(facts)) continue;
    if (!IsFinal(shown)) return "sticky: " + id + " is still running";
    for (const auto& [node, part] : facts.parts) {
      if (world_.machines.at(node).Runs(id)) return "sticky: " + id + " has a process on " + node;
    }
  }
  for (const auto& [name, machine] : world_.machines) {
    if (!everything || machine.set == nullptr || !machine.set->served) continue;
    const std::string problem = UnsettledNode(machine);
    if (!problem.empty()) return absl::StrCat("answered: ", name, " ", problem);
  }
  return "";
}

std::string Oracle::UnsettledNode(const Machine& machine) const {
  const head::State& state = world_.head->peek();
  const head::Node* node = Find(state.nodes, machine.name);
  if (node == nullptr || node->record->node_set().empty()) return "is in no set";
  const bool off = power::IsOff(world_.cloud.PowerOf(machine));
  // Exempt: without a provider, the head waits 45 leases for a reboot of a machine that is off.
  const bool awaited = off && !machine.set->has_provider &&
                       node->record->fence().action() == v1::FallbackPolicy::REBOOT;
  if (node->record->has_fence() && !awaited) return "is still being fenced";
  if (off) return "";
  if (!machine.keepers.empty()) return "still has a keeper";
  return IsRunning(machine.agent) && IsReusable(state, *node, {}) ? "" : "takes no jobs";
}

}  // namespace allstop::sim
