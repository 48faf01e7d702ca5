// What the promises mean for strays. Honest: none of a cancelled job's is left when it is verified.
// Contained: only a node's last part ends them. And under `kill`, it does.
#include <algorithm>
#include <set>

#include "common/base/find.h"
#include "tests/sim/oracle.h"
#include "tests/sim/world.h"

namespace allstop::sim {
namespace {

using Policy = v1::FallbackPolicy;

// A helper that is under way when a new part starts does not hear of it. The real one leaves that
// part's processes alone because they are below a keeper.
constexpr absl::Duration kHelpersRun = absl::Milliseconds(30);

// The values of `strays` that the machine's set has at any time. A node may go by any of them,
// since a new policy takes time to reach it.
std::set<Policy::Strays> RulesOf(const World& world, const Machine& machine) {
  std::set<Policy::Strays> rules = {machine.set->policy.strays()};
  for (const Fault& fault : world.plan.faults) {
    if (fault.kind == Fault::kNewPolicy && world.machines.at(fault.machine).set == machine.set) {
      rules.insert(fault.policy.strays());
    }
  }
  return rules;
}

}  // namespace

void Oracle::CheckNoStrayIsLeft(const Machine& machine, const std::string& job, bool job_is_final,
                                const char* who) {
  const auto is_left = [&](const Stray& stray) { return stray.alive && stray.job == job; };
  if (std::ranges::none_of(machine.strays, is_left)) return;
  // Exempt: a command that succeeds has handed its stray over, unless the job ends by a cancel of
  // its other commands, or has failed.
  const JobFacts& facts = jobs_.at(job);
  const auto was_stopped = [](const auto& part) {
    return !part.second.exited && !part.second.through_ssh;
  };
  const bool cancelled =
      job_is_final && (facts.failed || std::ranges::any_of(facts.parts, was_stopped));
  if (facts.parts.at(machine.name).exited && !cancelled) return;
  if (!RulesOf(world_, machine).contains(Policy::NAME)) {
    world_.Fail("honest: ", job, " has a stray on ", machine.name, ", and ", who, " calls it gone");
  }
}

void Oracle::OnStraySignalled(const Machine& machine, const Stray& stray, const std::string& job) {
  const auto fail = [&](const char* why) {
    world_.Fail("contained: ", job, " signals a stray on ", machine.name, " ", why);
  };
  if (!RulesOf(world_, machine).contains(Policy::KILL)) fail("against its set's policy");
  if (stray.plan->name == kAllowedStray) fail("that is allowed");
  // Exempt: an agent that has lost records does not know all of its node's parts.
  const auto runs_on = [&](const Process& process) {
    return process.alive && (process.job == job || process.born_at < world_.now() - kHelpersRun);
  };
  if (!machine.ever_wiped && std::ranges::any_of(machine.processes, runs_on)) {
    fail("while a part there has processes");
  }
}

void Oracle::CheckOldStraysAreEnded() {
  for (const auto& named : world_.machines) {
    const Machine& machine = named.second;
    if (machine.set == nullptr || machine.processes.empty() || machine.ever_halted ||
        machine.ever_wiped || RulesOf(world_, machine) != std::set{Policy::KILL}) {
      continue;
    }
    // Exempt: the part that was to be the last has never started, or an admin has vouched for it.
    const bool all_ran = std::ranges::all_of(jobs_, [&](const auto& entry) {
      const PartFacts* part = Find(entry.second.parts, machine.name);
      return part == nullptr || (part->started && !machine.HasLostTrackOf(*entry.second.plan));
    });
    for (const Stray& stray : machine.strays) {
      if (all_ran && stray.alive && stray.job.empty() && stray.plan->name != kAllowedStray) {
        world_.Fail("answered: a stray has outlasted the last part on ", machine.name);
      }
    }
  }
}

}  // namespace allstop::sim
