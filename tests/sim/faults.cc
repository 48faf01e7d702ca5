#include "tests/sim/faults.h"

#include <memory>

#include "common/base/status.h"
#include "tests/sim/agent.h"
#include "tests/sim/head.h"
#include "tests/sim/keeper.h"
#include "tests/sim/sets.h"
#include "tests/sim/world.h"

namespace allstop::sim {
namespace {

void CrashHead(World& world, Time back_at) {
  if (world.head != nullptr) world.head->Kill();
  world.election.KeepOut(*world.head_machine, back_at);
  world.scheduler.At(back_at, [&world] { world.StartHead(); });
}

void CrashAgent(World& world, Machine& machine, Time back_at) {
  if (machine.agent != nullptr) machine.agent->Kill();
  world.scheduler.At(back_at, [&machine] { machine.StartAgent(); });
}

// Crashes the writer just as one of its next few writes has landed.
void CrashAtWrite(World& world, Disk& disk, int writes, Time until, const Task& crash) {
  disk.after_next_write = [&world, &disk, writes, until, crash] {
    if (world.now() >= until) return;
    writes > 1 ? CrashAtWrite(world, disk, writes - 1, until, crash) : crash();
  };
}

void ReplaceHeadStore(World& world, const Records& records, Time back_at) {
  CrashHead(world, back_at);
  if (world.plan.two_heads) world.election.KeepAllOut(back_at);
  world.head_disk.records = records;
  world.oracle.OnHeadStoreLost();
}

// Cuts the machine off from the head, and sometimes from its peers too.
void Partition(World& world, const Machine& machine, absl::Duration length, bool out, bool in) {
  const bool everyone = &machine == world.head_machine || world.random.Percent(50);
  for (const auto& [name, other] : world.machines) {
    if (!everyone && &other != world.head_machine) continue;
    if (out) world.network.Cut(machine, other, length);
    if (in) world.network.Cut(other, machine, length);
  }
}

void Preempt(World& world, Machine& machine) {
  if (world.cloud.PowerOf(machine) != v1::Node::ON) return;
  machine.Halt();
  world.cloud.PowerOff(
      machine, world.random.OneOf({v1::FallbackPolicy::STOP, v1::FallbackPolicy::TERMINATE}));
}

void GiveNotice(World& world, Machine& machine, absl::Duration warning) {
  if (!machine.up()) return;
  machine.preempted_at = world.now() + warning;
  if (Agent* agent = machine.agent) {
    agent->Post([agent, warning] { agent->core().OnPreemptionNotice(warning); });
  }
  world.scheduler.After(warning, [&] { Preempt(world, machine); });
}

// With two heads, some faults may take the election along.
void UpsetElection(World& world, const Fault& fault) {
  const Time end = fault.at + fault.length;
  const bool at_store = fault.machine == kHeadMachine;
  if (fault.kind == Fault::kHeadCutOff) {
    world.election.KeepOut(*world.head_machine, end);
  } else if (fault.kind == Fault::kFailingDisk && at_store) {
    world.Count("losses of etcd's quorum");
    world.election.KeepAllOut(end);
  } else if (fault.kind == Fault::kSlowDisk && at_store) {
    world.election.KeepOut(*world.head_machine, end);
    world.election.RevokeLease();
  }
}

const SetPlan& SetOf(const Machine& node) {
  ALLSTOP_CHECK(node.set != nullptr);
  return *node.set;
}

void Inject(World& world, const Fault& fault, const Records& backup) {
  Machine& machine = world.machines.at(fault.machine);
  Disk& disk = machine.set == nullptr ? world.head_disk : machine.disk;
  Random& random = world.random;
  const Time end = fault.at + fault.length;
  const auto extend = [end](Time& until) { until = std::max(until, end); };
  switch (fault.kind) {
    case Fault::kHeadCrash:
      return CrashHead(world, end);
    case Fault::kHeadPause:
      return world.head->Pause(fault.length, random.Percent(50));
    case Fault::kAgentCrash:
      return CrashAgent(world, machine, end);
    case Fault::kAgentPause:
      return machine.agent->Pause(fault.length, random.Percent(50));
    case Fault::kKeeperCrash:
      if (!machine.keepers.empty()) random.Pick(machine.keepers)->Kill();
      return;
    case Fault::kKeeperPause:
      if (!machine.keepers.empty()) random.Pick(machine.keepers)->Pause(fault.length, false);
      return;
    case Fault::kStreamBreak:
      if (Stream* stream = machine.agent->stream()) world.network.Break(*stream, fault.length);
      return;
    case Fault::kPartition:
      return Partition(world, machine, fault.length, true, true);
    case Fault::kOneWayPartition: {
      const bool out = random.Percent(50);
      return Partition(world, machine, fault.length, out, !out);
    }
    case Fault::kHeadCutOff:
      return Partition(world, *world.head_machine, fault.length, true, true);
    case Fault::kHeadCrashAtWrite:
      return CrashAtWrite(world, world.head_disk, random.Between(1, 3), end,
                          [&world, end] { CrashHead(world, end); });
    case Fault::kAgentCrashAtWrite:
      return CrashAtWrite(world, disk, random.Between(1, 3), end,
                          [&world, &machine, end] { CrashAgent(world, machine, end); });
    case Fault::kRepeatedMessages:
      return world.network.RepeatMessages(fault.length);
    case Fault::kReboot:
      return world.cloud.Reboot(machine, fault.length);
    case Fault::kOrderlyReboot:
      return machine.agent->ShutDown(fault.length);
    case Fault::kPreemption:
      return Preempt(world, machine);
    case Fault::kPreemptionNotice:
      return GiveNotice(world, machine, fault.length);
    case Fault::kClockJump:
      machine.wall_offset += absl::Seconds(random.Between(-7200, 7200));
      return;
    case Fault::kOldHeadStore:
      return ReplaceHeadStore(world, backup, end);
    case Fault::kEmptyHeadStore:
      return ReplaceHeadStore(world, {}, end);
    case Fault::kWipedAgentStore:
      machine.WipeAgentState();
      return CrashAgent(world, machine, end);
    case Fault::kFailingDisk:
      disk.ever_faulty = true;
      return extend(disk.failing_until);
    case Fault::kSlowDisk:
      disk.ever_faulty = true;
      return extend(disk.slow_until);
    case Fault::kFailingProvider:
      return extend(world.cloud.failing_until);
    case Fault::kSlowProvider:
      return extend(world.cloud.slow_until);
    case Fault::kStaleProvider:
      return extend(world.cloud.stale_until);
    case Fault::kFailingChecks:
      return extend(machine.checks_fail_until);
    case Fault::kOldAgentStore:
      machine.RollBackAgentStore(backup);
      return CrashAgent(world, machine, end);
    case Fault::kHold:
      return HoldSet(world, SetOf(machine), fault.length);
    case Fault::kNewPolicy:
      return ChangePolicy(world, SetOf(machine), fault.policy);
    case Fault::kRemovedNode:
      return RemoveNode(world, SetOf(machine), machine.name, end);
    case Fault::kDeletedSet:
      return DeleteSet(world, SetOf(machine), end);
    case Fault::kKinds:
      return;
  }
}

}  // namespace

void ScheduleFaults(World& world) {
  for (const Fault& fault : world.plan.faults) {
    const auto backup = std::make_shared<Records>();
    if (fault.kind == Fault::kOldHeadStore || fault.kind == Fault::kOldAgentStore) {
      const Disk& disk = fault.kind == Fault::kOldHeadStore ? world.head_disk
                                                            : world.machines.at(fault.machine).disk;
      world.scheduler.At(world.random.UpTo(fault.at), [&disk, backup] { *backup = disk.records; });
    }
    world.scheduler.At(fault.at, [&world, &fault, backup] {
      world.Trace("fault", kFaultNames[fault.kind], " (", fault.machine, ") for ",
                  absl::FormatDuration(absl::Trunc(fault.length, absl::Milliseconds(1))));
      world.Count(kFaultNames[fault.kind]);
      Inject(world, fault, *backup);
      if (world.plan.two_heads && world.random.Percent(70)) UpsetElection(world, fault);
    });
  }
}

}  // namespace allstop::sim
