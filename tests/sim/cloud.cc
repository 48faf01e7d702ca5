#include "tests/sim/cloud.h"

#include "common/base/find.h"
#include "tests/sim/head.h"
#include "tests/sim/world.h"

namespace allstop::sim {

v1::Node::Power Cloud::PowerOf(const Machine& machine, absl::Duration ago) const {
  return PhaseOf(machine, ago).power;
}

void Cloud::Launch(Machine& machine) {
  const Phase phase = PhaseOf(machine);
  if (phase.power != v1::Node::STOPPED) return;
  Enter(machine, v1::Node::ON, phase.launch + 1);
  BootAfter(kLongestLag + world_.random.Millis(1, 500), machine);
}

void Cloud::Reboot(Machine& machine, absl::Duration downtime) {
  if (!machine.up()) return;
  machine.Halt();
  BootAfter(downtime, machine);
}

void Cloud::PowerOff(Machine& machine, power::Action action) {
  const Phase phase = PhaseOf(machine);
  if (action == v1::FallbackPolicy::REBOOT) {
    world_.Count("reboots by the fallback");
    // Resets that come at about the same time make one.
    return world_.scheduler.After(world_.random.Millis(0, 20), [this, &machine] {
      Reboot(machine, world_.random.Millis(1, 3000));
    });
  }
  const bool terminate = action == v1::FallbackPolicy::TERMINATE;
  if (phase.power == v1::Node::STOPPED && terminate) {
    Enter(machine, v1::Node::TERMINATED, phase.launch);
  }
  if (phase.power != v1::Node::ON) return;
  Enter(machine, v1::Node::STOPPING, phase.launch);
  world_.scheduler.After(world_.random.Millis(0, 600), [this, &machine, terminate, phase] {
    machine.Halt();
    machine.LosePower();
    Enter(machine, terminate ? v1::Node::TERMINATED : v1::Node::STOPPED, phase.launch);
    if (terminate || world_.calm() || world_.random.Percent(50)) return;
    world_.scheduler.After(world_.random.Millis(0, 2000), [this, &machine] { Launch(machine); });
  });
}

void Cloud::Serve(Head& head, const head::PowerCall& call) {
  world_.scheduler.After(Latency(), [this, &head, call] { Answer(head, call); });
}

Cloud::Phase Cloud::PhaseOf(const Machine& machine, absl::Duration ago) const {
  Phase found{{}, v1::Node::ON, 1};
  if (const std::vector<Phase>* phases = Find(history_, &machine)) {
    for (const Phase& phase : *phases) {
      if (phase.since <= world_.now() - ago) found = phase;
    }
  }
  return found;
}

void Cloud::Enter(const Machine& machine, v1::Node::Power power, int launch) {
  world_.Trace("cloud", machine.name, " is ", v1::Node::Power_Name(power));
  history_[&machine].push_back({world_.now(), power, launch});
}

void Cloud::BootAfter(absl::Duration delay, Machine& machine) {
  world_.scheduler.After(delay, [this, &machine, launch = PhaseOf(machine).launch] {
    const Phase phase = PhaseOf(machine);
    if (phase.power == v1::Node::ON && phase.launch == launch) machine.Boot();
  });
}

absl::Duration Cloud::Latency() {
  return world_.random.Millis(5, world_.now() < slow_until ? 3000 : 60);
}

absl::Status Cloud::Health() {
  const bool fails = world_.now() < failing_until && world_.random.Percent(85);
  return fails ? absl::UnavailableError("the request was throttled") : absl::OkStatus();
}

absl::StatusOr<power::Instance> Cloud::Describe(const Machine& machine) {
  RETURN_IF_ERROR(Health());
  const Phase phase =
      PhaseOf(machine, world_.now() < stale_until ? world_.random.UpTo(kLongestLag) : Time());
  world_.Trace("cloud", "describes ", machine.name, " as ", v1::Node::Power_Name(phase.power));
  return power::Instance{phase.power,
                         world_.plan.provider_names_launches ? std::to_string(phase.launch) : ""};
}

void Cloud::Answer(Head& head, const head::PowerCall& call) {
  using Kind = head::PowerCall::Kind;
  std::vector<absl::StatusOr<power::Instance>> instances;
  std::vector<absl::Status> results;
  for (const std::string& id : call.instance_ids) {
    Machine& machine = world_.machines.at(id);
    if (call.kind == Kind::kDescribe) {
      instances.push_back(Describe(machine));
      continue;
    }
    // A request can take effect although its answer is an error.
    const bool taken = results.emplace_back(Health()).ok() || world_.random.Percent(20);
    if (call.kind == Kind::kPowerOff && taken) PowerOff(machine, call.action);
  }
  head.Post(
      [&head, call, instances, results] {
        switch (call.kind) {
          case Kind::kDescribe:
            return head.core().OnDescribed(call, instances);
          case Kind::kPowerOff:
            return head.core().OnPowerOffRequested(call, results);
          case Kind::kCheck:
            return head.core().OnChecked(call, results);
        }
      },
      Latency());
}

}  // namespace allstop::sim
