// Honest: nothing is called gone while it lives. Sticky: a cancel lasts, and nothing starts after
// it.
#include "tests/sim/oracle.h"

#include "common/base/find.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "tests/sim/head.h"
#include "tests/sim/world.h"

namespace allstop::sim {
namespace {

bool KnowsOfAnEnd(const Head& head, const std::string& id) {
  const head::Job* job = head.JobNamed(id);
  return job != nullptr ? job->record->job().has_cause() : head.HasTombstone(id);
}

v1::Part::Outcome OutcomeOf(const head::Job& job, const std::string& node) {
  const head::Part* part = Find(job.parts, node);
  return part == nullptr ? v1::Part::OUTCOME_UNSPECIFIED : part->status().outcome();
}

std::optional<v1::FallbackPolicy::Action> FenceOf(const head::Node* node) {
  if (node == nullptr || !node->record->has_fence()) return std::nullopt;
  return node->record->fence().action();
}

bool IsInASet(const head::State& state, const std::string& name) {
  const head::Node* node = Find(state.nodes, name);
  return node != nullptr && !node->record->node_set().empty();
}

}  // namespace

Oracle::Oracle(World& world) : world_(world) {
  for (const SetPlan& set : world.plan.sets) {
    sets_[set.name].policy = set.policy;
    for (const std::string& node : set.nodes) {
      nodes_[node] = {.policy = set.policy, .remembered_lease = LeaseWithSlack(set.policy)};
    }
  }
  for (const JobPlan& plan : world.plan.jobs) {
    JobFacts& job = jobs_[plan.id];
    job.plan = &plan;
    job.longest_grace = plan.grace;
    for (const auto& [node, program] : plan.programs) job.parts[node];
    for (const SshPlan& call : plan.ssh)
      job.parts.try_emplace(call.to, PartFacts{.through_ssh = true});
  }
}

void Oracle::OnSubmitted(const std::string& job) {
  JobFacts& facts = jobs_.at(job);
  facts.submitted = true;
  facts.final_at = kNever;
  for (const auto& [node, part] : facts.parts) Observe(world_.machines.at(node));
}

void Oracle::OnCancelRequested(const CancelPlan& cancel) {
  JobFacts& job = jobs_.at(cancel.job);
  job.cancel_requested = true;
  job.longest_grace = std::max(job.longest_grace, cancel.grace.value_or(Time()));
}

void Oracle::OnCancelStoredByHead(const std::string& job) {
  world_.Trace("user", "the head has accepted the cancel of ", job);
  world_.Count("cancels accepted by the head");
  Time& accepted_at = jobs_.at(job).accepted_at;
  accepted_at = std::min(accepted_at, world_.now());
}

void Oracle::OnCancelStoredByAgent(const Machine& machine, const std::string& job,
                                   const v1::Cause& cause) {
  if (cause.kind() != v1::Cause::REQUESTED) return;
  if (jobs_.at(job).cancel_holders.insert(machine.name).second) {
    world_.Count("cancels accepted by an agent");
  }
}

void Oracle::OnAnswer(const v1::Job& view, bool relayed) {
  JobFacts& job = jobs_.at(view.id());
  const bool final = IsFinal(view.state());
  for (auto& [node, part] : job.parts) {
    const auto result = std::ranges::find(view.parts(), node, &v1::Part::node);
    // The nodes of `allstop exec` are known only once they have been admitted.
    if (result == view.parts().end() && job.plan->origin == Origin::kRun && !part.through_ssh) {
      return world_.Fail("answered: ", view.id(), " has no result for ", node);
    }
    const auto outcome = (result == view.parts().end() ? v1::Part() : *result).outcome();
    if (!IsGone(outcome) && (!final || part.out_of_sight)) continue;
    CheckGone(view.id(), node, outcome, final, relayed ? "a relaying agent" : "the head");
    // Exempt: the relay repeats what the node has promised from a store that has since been lost.
    if (relayed && !part.promise_lost) part.called_gone_by_peer = true;
  }
  if (job.plan->origin == Origin::kRun && view.parts().size() > std::ssize(job.parts)) {
    world_.Fail("answered: an answer about ", view.id(), " has a node too many");
  }
}

void Oracle::OnHeadStart(const Head& head) {
  const head::State& state = head.peek();
  const bool store_lost = std::exchange(head_store_lost_, false);
  NotePolicies(state);
  for (auto& [id, job] : jobs_) {
    if (job.accepted_at != kNever && !KnowsOfAnEnd(head, id)) {
      // Exempt: the cancel was in a store that has been replaced.
      if (!store_lost) world_.Fail("sticky: the head has forgotten the cancel of ", id);
      job.accepted_at = kNever;
    }
    // Exempt likewise: an agent forgets that it has a cancel to pass on once the head has stored
    // it.
    if (store_lost) job.cancel_holders.clear();
    const head::Job* stored = head.JobNamed(id);
    if (stored == nullptr || !IsFinal(stored->record->job().state())) job.final_at = kNever;
    for (auto& [node, part] : job.parts) {
      // Exempt: an agent with a failing disk relies on the head's store to keep a part from
      // starting. If that loses the record too, nothing holds it.
      const Machine& machine = world_.machines.at(node);
      const bool kept = stored != nullptr && IsGone(OutcomeOf(*stored, node));
      if (!kept && (machine.disk.ever_faulty || machine.ever_wiped)) {
        part.called_gone_by_head = false;
      }
      // Exempt likewise: a node whose `allstop exec` was never admitted has heard nothing of the
      // job, so only the head's record of the job's end keeps it out.
      if (!part.known_to_head && job.final_at == kNever) part.called_gone_by_head = false;
    }
  }
  for (auto& [name, facts] : nodes_) {
    facts.fence = FenceOf(Find(state.nodes, name));
    // Exempt: a fence that was dropped, by a head that did not get to store that.
    if (facts.fence) facts.fence_justified = true;
  }
}

void Oracle::OnHeadChange(const Head& head) {
  const head::State& state = head.peek();
  NotePolicies(state);
  for (auto& [id, facts] : jobs_) {
    const head::Job* known = head.JobNamed(id);
    if (known == nullptr) continue;
    const head::Job& job = *known;
    const bool final = IsFinal(job.record->job().state());
    facts.final_at = final ? std::min(facts.final_at, world_.now()) : kNever;
    for (auto& [node, part] : facts.parts) {
      part.known_to_head = part.known_to_head || job.parts.contains(node);
      // Exempt: a head cannot wait for a node of which neither its store nor an admin has told it.
      part.out_of_sight = head_store_lost_at_ > -kNever && !job.parts.contains(node) &&
                          (!IsInASet(state, node) || (final && part.out_of_sight));
      if (!IsGone(OutcomeOf(job, node)) && (!final || part.out_of_sight)) continue;
      CheckGone(id, node, OutcomeOf(job, node), final, "the head");
      part.called_gone_by_head = true;
    }
  }
  for (auto& [name, facts] : nodes_) {
    const auto earlier = std::exchange(facts.fence, FenceOf(Find(state.nodes, name)));
    if (facts.fence && facts.fence != earlier) CheckFence(state, world_.machines.at(name));
  }
}

void Oracle::NotePolicies(const head::State& state) {
  for (const auto& [name, set] : state.sets) {
    SetFacts& facts = sets_.at(name);
    const v1::FallbackPolicy& policy = set.policy();
    facts.longest_verdict = std::max(facts.longest_verdict, 2 * FromProto(policy.ack_timeout()) +
                                                                FromProto(policy.kill_timeout()));
    if (facts.policy.SerializeAsString() == policy.SerializeAsString()) continue;
    // What has been trouble under the old policy may not be under the new.
    for (const std::string& node : set.nodes) Observe(world_.machines.at(node));
    facts.policy = policy;
  }
}

const v1::FallbackPolicy& Oracle::PolicyOn(const Machine& machine) const {
  return nodes_.at(machine.name).policy;
}

void Oracle::OnReport(const Machine& machine, const wire::PartReport& report) {
  if (!IsGone(report.outcome())) return;
  CheckGone(report.job_id(), machine.name, report.outcome(), /*job_is_final=*/false, "its agent");
  if (PartFacts* part = Find(jobs_.at(report.job_id()).parts, machine.name)) {
    part->reported_gone = true;
    part->promise_lost = false;
  }
}

void Oracle::OnLaunch(const Machine& machine, const std::string& job) {
  JobFacts& facts = jobs_.at(job);
  if (std::exchange(facts.parts.at(machine.name).launched, true)) {
    world_.Fail("sticky: ", job, " is launched on ", machine.name, " for the second time");
  }
  CheckMayStart(machine, job);
  // Exempt: an order that was in flight, for as long as the agent's start window.
  const absl::Duration window = std::max(HeartbeatInterval(PolicyOn(machine)), absl::Seconds(1));
  if (world_.now() > facts.accepted_at + window) {
    world_.Fail("sticky: ", job, " is launched on ", machine.name,
                " after the head has accepted its cancel");
  }
}

// A command may wait for its resources or its reaper. The start window does not cover that wait, so
// a cancel prevents the start only once it has reached the node.
void Oracle::OnStart(const Machine& machine, const std::string& job, bool keeper_told_to_stop) {
  const auto fail = [&](const char* when) {
    world_.Fail("sticky: ", job, " starts on ", machine.name, " ", when);
  };
  if (std::exchange(jobs_.at(job).parts.at(machine.name).started, true))
    fail("for the second time");
  if (keeper_told_to_stop) fail("after its keeper has been told to stop");
  CheckMayStart(machine, job);
}

// A remote command goes to the keeper alone, so only the keeper can hold it back.
void Oracle::OnRemoteStart(const Machine& machine, const std::string& job,
                           bool keeper_told_to_stop) {
  world_.Count("remote commands started");
  if (!keeper_told_to_stop) return;
  world_.Fail("sticky: a remote command of ", job, " starts on ", machine.name,
              " after its keeper has been told to stop");
}

void Oracle::CheckMayStart(const Machine& machine, const std::string& job) {
  const JobFacts& facts = jobs_.at(job);
  const PartFacts& part = facts.parts.at(machine.name);
  const auto fail = [&](const char* when) {
    world_.Fail("sticky: ", job, " starts on ", machine.name, " ", when);
  };
  if (part.called_gone_by_head) fail("after the head has called it gone");
  if (part.called_gone_by_peer) fail("after a relaying agent has called it gone");
  if (facts.cancel_holders.contains(machine.name)) fail("after the agent has stored its cancel");
}

void Oracle::OnWipe(const Machine& machine) {
  OnNewIncarnation(machine);
  // Exempt: what the agent had promised was in the store that is gone.
  for (auto& [id, job] : jobs_) {
    job.cancel_holders.erase(machine.name);
    if (PartFacts* part = Find(job.parts, machine.name)) {
      part->called_gone_by_peer = false;
      part->promise_lost = part->reported_gone;
    }
  }
}

void Oracle::OnHeadStoreLost() {
  head_store_lost_ = true;
  head_store_lost_at_ = world_.now();
  // Exempt: a part that has yet to start may have lost its command with the store.
  for (auto& [id, job] : jobs_) {
    for (const auto& [node, part] : job.parts) {
      if (job.submitted && !part.started && !part.through_ssh) job.failed = true;
    }
  }
}

void Oracle::CountOutcomes() {
  for (const auto& [id, facts] : jobs_) {
    const head::Job* job = world_.head->JobNamed(id);
    if (job == nullptr) continue;
    world_.Count("jobs " + v1::Job::State_Name(job->record->job().state()));
    for (const auto& [node, part] : job->parts) {
      world_.Count("parts " + v1::Part::Outcome_Name(part.status().outcome()));
    }
  }
}

void Oracle::CheckGone(const std::string& job, const std::string& node, v1::Part::Outcome outcome,
                       bool job_is_final, const char* who) {
  const Machine& machine = world_.machines.at(node);
  // Exempt: a head whose store is old knows only of a part that a later one has followed. The job
  // must still wait for that.
  const bool outdated = !job_is_final && head_store_lost_at_ > -kNever &&
                        std::ranges::count(jobs_.at(job).plan->ssh, node, &SshPlan::to) > 0;
  if (machine.Runs(job) && !outdated) {
    world_.Fail("honest: ", job, " has a live process or container on ", node, ", and ", who,
                " calls it gone");
  }
  if (outcome == v1::Part::VERIFIED) CheckNoStrayIsLeft(machine, job, job_is_final, who);
  // A node that is off or attested says nothing of its steps, which then keep the job open.
  for (const Work& step : machine.works) {
    if (!step.alive || step.job != job) continue;
    // Exempt: a step of which the head knew only in a store that is lost. And one that was made in
    // the grace, in a set that powers no node off, where the keeper does not wait for the head.
    const bool unknown_to_head =
        step.announced_at <= head_store_lost_at_ || step.announced_in_grace;
    if (outcome == v1::Part::VERIFIED || (job_is_final && !unknown_to_head)) {
      world_.Fail("honest: ", job, " has a live step from ", node, ", and ", who, " calls it gone");
    }
  }
}

}  // namespace allstop::sim
