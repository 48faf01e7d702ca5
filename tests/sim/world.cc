#include "tests/sim/world.h"

#include <cstdio>

#include "tests/sim/clients.h"
#include "tests/sim/faults.h"
#include "tests/sim/head.h"
#include "tests/sim/summary.h"

namespace allstop::sim {
namespace {

// The longest of Allstop's own waits are 30 s, and a few can follow one another.
constexpr absl::Duration kTimeToSettle = absl::Minutes(2);

void RunUntil(World& world, Time time) {
  while (world.failure.empty() && world.now() < time) world.scheduler.Step();
}

void Settle(World& world, bool everything) {
  const Time deadline = world.now() + kTimeToSettle;
  while (world.failure.empty()) {
    const std::string unsettled = world.oracle.Unsettled(everything);
    if (unsettled.empty()) return;
    if (world.now() >= deadline) return world.Fail(unsettled, " long after the last fault");
    if (everything) CancelRunningJobs(world);
    RunUntil(world, world.now() + AwakeClock::kTick);
  }
}

}  // namespace

World::World(Plan what_happens, uint64_t seed, bool trace, Tally& counts)
    : plan(std::move(what_happens)), tracing(trace), tally(counts), random(~seed) {
  machines.try_emplace(kHeadMachine, *this, kHeadMachine, nullptr);
  if (plan.two_heads) machines.try_emplace(kStandbyMachine, *this, kStandbyMachine, nullptr);
  for (const SetPlan& set : plan.sets) {
    for (const std::string& node : set.nodes) machines.try_emplace(node, *this, node, &set);
  }
  head_machine = &machines.at(plan.head_machine);
}

const JobPlan& World::JobNamed(const std::string& id) const {
  return *std::find_if(plan.jobs.begin(), plan.jobs.end(),
                       [&](const JobPlan& job) { return job.id == id; });
}

void World::StartHead() {
  if (plan.two_heads || IsAlive(head) || !head_machine->up()) return;
  if (head_disk.records.empty() && now() < head_disk.failing_until) {
    return scheduler.At(head_disk.failing_until, [this] { StartHead(); });
  }
  head = &Start<Head>(*head_machine);
}

void World::TraceMessage(absl::string_view to, absl::string_view from,
                         const Message& message) const {
  if (tracing) Trace(to, "<- ", from, ": ", Summary(message));
}

void World::Print(absl::string_view who, const std::string& text) const {
  std::printf("%9.4f %-6s %s\n", absl::ToDoubleSeconds(now()), std::string(who).c_str(),
              text.c_str());
}

std::string Simulate(Plan plan, uint64_t seed, bool trace, Tally& tally) {
  World world(std::move(plan), seed, trace, tally);
  for (const SetPlan& set : world.plan.sets) {
    if (!trace) break;
    world.Trace("plan", "the set ", set.name, " has ", set.nodes.size(), " nodes, ",
                set.has_provider ? "a" : "no", " provider and ", Summary(set.policy));
  }
  if (world.plan.gentle) world.Count("runs with only short outages");
  for (auto& [name, machine] : world.machines) machine.Boot();
  if (world.plan.two_heads) {
    world.Count("runs with two heads");
    world.election.Run();
  }
  StartClients(world);
  ScheduleFaults(world);
  world.oracle.Watch();

  RunUntil(world, world.plan.calm_at);
  world.Trace("plan", "the faults have ended");
  // First without help, since another cancel would make up for one that was lost.
  Settle(world, /*everything=*/false);
  Settle(world, /*everything=*/true);
  if (world.failure.empty()) world.oracle.CheckOldStraysAreEnded();
  world.oracle.CountOutcomes();
  return world.failure;
}

}  // namespace allstop::sim
