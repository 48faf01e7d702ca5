// Contained: every signal and every power-off has a cause that really happened.
#include "allstop/internal/v1/agent_store.pb.h"
#include "common/base/find.h"
#include "common/model/policy.h"
#include "tests/sim/agent.h"
#include "tests/sim/head.h"
#include "tests/sim/keeper.h"
#include "tests/sim/oracle.h"
#include "tests/sim/world.h"

namespace allstop::sim {

namespace {

std::optional<wire::Lease> StoredLease(const Machine& machine) {
  const std::string* stored = Find(machine.disk.records, "agent");
  wire::AgentRecord record;
  if (stored == nullptr || !record.ParseFromString(*stored)) return std::nullopt;
  return record.boot_id() == machine.boot_id() ? std::optional(record.lease()) : std::nullopt;
}

}  // namespace

void Oracle::OnRenewal(const Machine& machine, const wire::Renewal& renewal) {
  Observe(machine);
  NodeFacts& node = nodes_[machine.name];
  const Time echo = machine.TrueTime(FromProto(renewal.echo()));
  const Time hold_end = echo + FromProto(renewal.hold());
  // New terms for an old heartbeat do not cut short the lease that it has earned.
  node.lease_end = std::max(hold_end + LeaseWithSlack(renewal.policy()),
                            echo > node.renewed_at ? Time() : node.lease_end);
  node.remembered_renewal = node.renewed_at = std::max(node.renewed_at, echo);
  node.policy = renewal.policy();
  node.remembered_lease = LeaseWithSlack(node.policy);
  node.stranger = node.dismissed = false;
  node.hold = {hold_end, machine.agent->stream()->head, machine.agent};
  if (!renewal.has_hold()) node.hold = {};
  // The head has heard from a new boot, which the old one's fence must not hit. Exempt: a head that
  // has been deposed cannot tell its successor.
  if (!node.fenced_boot.empty() && node.fenced_boot != machine.boot_id() &&
      machine.agent->stream()->head == world_.head) {
    node.fence_justified = false;
  }
}

void Oracle::OnDismissal(const Machine& machine) { nodes_[machine.name].dismissed = true; }

void Oracle::OnOwnExit(const Machine& machine, const std::string& job, int code) {
  JobFacts& facts = jobs_.at(job);
  facts.parts.at(machine.name).exited = true;
  if (code != 0) facts.failed = true;
}

// The job's other parts would wait for this one in vain.
void Oracle::OnNotAdmitted(const std::string& job) { jobs_.at(job).failed = true; }

void Oracle::OnKeeperDeath(const Machine& machine, const std::string& job, bool exit_status_saved) {
  JobFacts& facts = jobs_.at(job);
  PartFacts* part = Find(facts.parts, machine.name);
  if (part == nullptr || !part->launched) return;
  if (!exit_status_saved) part->exit_status_lost = true;
  // Exempt: a part starts at most once, so a later keeper does not try again.
  if (!part->started) facts.failed = true;
}

void Oracle::OnAgentStart(const Machine& machine) {
  // Exempt: the lease on the disk may be from before an admin shortened it.
  if (const std::optional<wire::Lease> lease = StoredLease(machine)) {
    Time& end = nodes_[machine.name].lease_end;
    end = std::max(end, machine.TrueTime(FromProto(lease->deadline())));
  }
}

void Oracle::OnAgentDeath(const Machine& machine, bool all_stored) {
  // Exempt: the next agent cannot tell a start that was recorded from one that was made, and a part
  // starts at most once.
  for (auto& [id, job] : jobs_) {
    const PartFacts* part = Find(job.parts, machine.name);
    const bool recorded = machine.up() && machine.disk.records.contains("part/" + id);
    if (part != nullptr && recorded && !part->started && !part->through_ssh) job.failed = true;
  }
  // Exempt: the next agent ends jobs by the last lease that reached the disk.
  if (const std::optional<wire::Lease> lease = StoredLease(machine); lease && !all_stored) {
    NodeFacts& node = nodes_[machine.name];
    node.remembered_renewal = machine.TrueTime(FromProto(lease->renewed_at()));
    node.remembered_lease = std::min(node.remembered_lease, LeaseWithSlack(lease->policy()));
  }
}

void Oracle::OnNewIncarnation(const Machine& machine) {
  nodes_[machine.name].stranger = true;
  Observe(machine);
}

void Oracle::OnSignal(const Machine& machine, const std::string& job, bool remote) {
  const JobFacts& facts = jobs_.at(job);
  for (const auto& [node, part] : facts.parts) Observe(world_.machines.at(node));
  if (!HasCause(facts, machine.name, remote)) {
    world_.Fail("contained: ", job, " is signalled on ", machine.name, " without a cause");
  }
}

void Oracle::OnPowerOffCall(const head::PowerCall& call) {
  for (const std::string& id : call.instance_ids) {
    world_.Trace("head", "asks the provider to power off ", id);
    world_.Count("power-offs by the head");
    // A fence keeps its action under a new policy, unless that powers nothing off.
    const Machine& machine = world_.machines.at(id);
    const bool by_policy =
        PowersOff(sets_.at(machine.set->name).policy) && nodes_[id].fence == call.action;
    if (CheckMayPowerOff(machine, by_policy) && !nodes_[id].fence_justified) {
      world_.Fail("contained: ", id, " is powered off without a fence");
    }
  }
}

void Oracle::OnOrderedPowerOff(const Machine& machine) {
  world_.Trace(machine.name, "powers itself off, as the head has told it to");
  world_.Count("power-offs that the head has left to a node");
  if (CheckMayPowerOff(machine, PowersOff(PolicyOn(machine))) &&
      !nodes_[machine.name].fence_justified) {
    world_.Fail("contained: ", machine.name, " is told to power off without a fence");
  }
}

void Oracle::OnShutdown(const Machine& machine) {
  nodes_[machine.name].leaving_boot = machine.boot_id();
  Observe(machine);
}

void Oracle::OnOwnPowerOff(const Machine& machine, v1::FallbackPolicy::Action action,
                           const char* kind) {
  world_.Trace(machine.name, "powers itself off (", kind, ")");
  world_.Count(kind);
  const v1::FallbackPolicy& policy = PolicyOn(machine);
  if (!CheckMayPowerOff(machine, PowersOff(policy) && action == policy.action())) return;
  const auto fail = [&](const char* why) {
    world_.Fail("contained: ", machine.name, " powers itself off ", why);
  };
  const Time renewed_at = nodes_[machine.name].renewed_at;
  if (world_.now() < renewed_at + LeaseWithSlack(policy) + FromProto(policy.fence_delay())) {
    fail("although it has not lost its head for long enough");
  }
  if (IsHeld(machine)) fail("during a hold");
  if (nodes_[machine.name].dismissed) fail("although it has been told that it is in no set");
  // Exempt: a set that fell idle after the node last heard from the head.
  const bool armed = std::any_of(jobs_.begin(), jobs_.end(), [&](const auto& entry) {
    const JobFacts& job = entry.second;
    return job.submitted && job.final_at >= renewed_at &&
           world_.machines.at(job.parts.begin()->first).set == machine.set;
  });
  if (!armed) fail("although its set is idle");
  // Exempt: a survivor whose death its hung keeper has not reported.
  const bool survivors =
      std::any_of(machine.processes.begin(), machine.processes.end(), [&](const Process& one) {
        return one.temper == Temper::kUnkillable && one.killed_at != kNever &&
               (one.alive || !std::ranges::all_of(machine.keepers, IsRunning));
      });
  if (!FencesWholeSet(policy) && !survivors) fail("without survivors, outside the scope");
}

void Oracle::Observe(const Machine& machine) {
  for (auto& [id, job] : jobs_) {
    PartFacts* part = Find(job.parts, machine.name);
    if (part != nullptr && job.submitted) ObservePart(machine, job, *part);
  }
}

void Oracle::ObservePart(const Machine& machine, JobFacts& job, PartFacts& part) {
  // Until a new policy has reached the node, the head and the node each go by their own.
  const v1::FallbackPolicy& policy = sets_.at(machine.set->name).policy;
  const NodeFacts& node = nodes_[machine.name];
  const Time now = world_.now();
  const absl::Duration lease = std::min(node.remembered_lease, LeaseWithSlack(policy));
  const bool lapsed = now - node.remembered_renewal >= lease && !IsHeld(machine);
  const bool leaving = machine.preempted_at != kNever || node.leaving_boot == machine.boot_id();
  if (lapsed || node.stranger || node.fence || leaving) part.lost = true;
  // Exempt: nothing starts without its records.
  const bool unrecorded = !part.started && machine.disk.ever_faulty;
  const bool checks_fail = now < machine.checks_fail_until && !job.plan->works.empty();
  // Exempt: a command does not start with a resource that cannot be checked.
  const bool awaits_start = !part.started && !part.through_ssh;
  if (awaits_start && (checks_fail || unrecorded || world_.head_disk.ever_faulty))
    job.failed = true;

  // An acknowledgement can be late by the sum of a delay each way, neither of which is long.
  const bool late = now - node.renewed_at >= FromProto(policy.ack_timeout()) / 3;
  const absl::Duration kill_timeout =
      std::min(FromProto(policy.kill_timeout()), FromProto(node.policy.kill_timeout()));
  const Time long_ago = now - kill_timeout + AwakeClock::kTick;
  const bool survivor =
      std::any_of(machine.processes.begin(), machine.processes.end(), [&](const Process& one) {
        return one.alive && one.killed_at <= long_ago && one.job == job.plan->id;
      });
  const bool keeper_hangs = !std::all_of(machine.keepers.begin(), machine.keepers.end(), IsRunning);
  const bool failing = late || survivor || keeper_hangs || unrecorded;
  // Of what cannot be checked, only a container counts against the node.
  const bool has_container = std::ranges::any_of(
      job.plan->works, [](const WorkPlan& work) { return work.resource.has_containers(); });
  // After a wipe a plain job is in doubt too, but nothing shows that it holds the node.
  const bool only_in_doubt = job.plan->plain() && !machine.ever_rolled_back && machine.wipes < 2;
  const bool uncheckable = (machine.ever_wiped && machine.ever_halted) ||
                           (machine.HasLostTrackOf(*job.plan) && !only_in_doubt) ||
                           (checks_fail && has_container);
  if (failing || uncheckable) part.troubled_at = std::min(part.troubled_at, now);
  // A node that is off takes no others along. Exempt: a stale provider still calls it on.
  if (failing && (world_.cloud.PowerOf(machine) == v1::Node::ON ||
                  world_.cloud.PowerOf(machine, Cloud::kLongestLag) == v1::Node::ON)) {
    part.trouble_spreads = true;
  }
}

// A new fence needs an unfinished part, within the scope, whose trouble has outlasted the delay.
bool Oracle::HasCauseForFence(const head::State& state, const Machine& machine) {
  const v1::FallbackPolicy& policy = sets_.at(machine.set->name).policy;
  const Time ripe = world_.now() - FromProto(policy.fence_delay()) + AwakeClock::kTick;
  bool justified = false;
  for (const std::string& node : state.sets.at(machine.set->name).nodes) {
    Observe(world_.machines.at(node));
    for (const std::string& id : state.nodes.at(node).open_jobs) {
      const PartFacts& part = jobs_.at(id).parts.at(node);
      const bool in_scope =
          node == machine.name || (FencesWholeSet(policy) && part.trouble_spreads);
      if (in_scope && part.troubled_at <= ripe) justified = true;
    }
  }
  return justified;
}

// It can neither store a fence nor power a node off, but its orders still end that node's jobs.
void Oracle::OnDeposedHeadChange(const Head& head) {
  for (const auto& [name, node] : head.peek().nodes) {
    if (!node.record->has_fence() || !HasCauseForFence(head.peek(), world_.machines.at(name))) {
      continue;
    }
    for (auto& [id, job] : jobs_) {
      if (PartFacts* part = Find(job.parts, name); part && job.submitted) part->lost = true;
    }
  }
}

void Oracle::CheckFence(const head::State& state, const Machine& machine) {
  const v1::FallbackPolicy& policy = sets_.at(machine.set->name).policy;
  const bool justified = HasCauseForFence(state, machine);
  world_.Count("nodes fenced");
  NodeFacts& facts = nodes_[machine.name];
  facts.fence_justified = justified;
  facts.fenced_boot = state.nodes.at(machine.name).record->incarnation().boot_id();
  if (CheckMayPowerOff(machine, PowersOff(policy) && facts.fence == policy.action()) &&
      !justified) {
    world_.Fail("contained: ", machine.name, " is fenced, and no node in scope has failed");
  }
}

bool Oracle::CheckMayPowerOff(const Machine& machine, bool by_policy) {
  if (!by_policy) {
    world_.Fail("contained: ", machine.name, " is powered off against its set's policy");
  } else if (world_.plan.gentle) {
    world_.Fail("contained: ", machine.name, " is powered off after a short outage");
  }
  return world_.failure.empty();
}

// Exempt: a hold whose head or agent has since died, perhaps before it was stored.
bool Oracle::IsHeld(const Machine& machine) {
  const NodeFacts::Hold& hold = nodes_[machine.name].hold;
  return world_.now() < hold.end && hold.head == world_.head && IsAlive(hold.head) &&
         IsAlive(hold.agent);
}

bool Oracle::HasCause(const JobFacts& job, const std::string& node, bool remote) const {
  if (job.cancel_requested || job.failed || (!remote && job.parts.at(node).exited)) return true;
  // Remote commands last until each of the job's own has ended or been lost.
  const auto is_over = [&](const auto& entry) {
    const PartFacts& part = entry.second;
    return part.through_ssh || part.exited || (part.lost && !world_.plan.gentle);
  };
  if (std::ranges::all_of(job.parts, is_over)) return true;
  return std::any_of(job.parts.begin(), job.parts.end(), [&](const auto& entry) {
    const auto& [name, part] = entry;
    // Exempt: only the keeper that started a command can learn that it exited with 0.
    if (part.exited && part.exit_status_lost) return true;
    return part.lost && !world_.plan.gentle && (name == node || !job.plan->continues);
  });
}

}  // namespace allstop::sim
