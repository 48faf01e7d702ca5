#include "tests/sim/regressions.h"

#include "common/model/policy.h"

namespace allstop::sim {
namespace {

using absl::Milliseconds;

// One job on two nodes, which may only kill jobs.
Plan TwoNodes(bool continues) {
  Plan plan{.calm_at = absl::Seconds(10)};
  SetPlan& set = plan.sets.emplace_back(SetPlan{.name = "a", .nodes = {"a1", "a2"}});
  set.policy = DefaultFallbackPolicy();
  *set.policy.mutable_lease() = ToProto(absl::Seconds(4));
  plan.jobs.push_back({.id = "job1",
                       .at = Milliseconds(300),
                       .programs = {{"a1", {}}, {"a2", {}}},
                       .continues = continues});
  return plan;
}

// The start is held up on its way to a2, which takes the cancel from a1, fails to store it and
// restarts. Then it hears from the head, before a1 does.
Plan ForgottenPromise() {
  Plan plan = TwoNodes(/*continues=*/false);
  plan.faults = {{Fault::kPartition, Milliseconds(250), "a2", Milliseconds(1200)},
                 {Fault::kFailingDisk, Milliseconds(250), "a2", Milliseconds(900)},
                 {Fault::kPartition, Milliseconds(400), "a1", Milliseconds(3000)},
                 {Fault::kStreamBreak, Milliseconds(850), "a2", Milliseconds(10)},
                 {Fault::kAgentCrash, Milliseconds(900), "a2", Milliseconds(100)}};
  plan.cancels = {{.at = Milliseconds(500), .job = "job1", .via = "a1"}};
  return plan;
}

// The agent of a2 kills its part for the hung keeper. A head that has just restarted does not yet
// count the part as lost.
Plan KillForAHungKeeper() {
  Plan plan = TwoNodes(/*continues=*/true);
  plan.faults = {{Fault::kPartition, Milliseconds(500), "a2", Milliseconds(7000)},
                 {Fault::kKeeperPause, Milliseconds(500), "a2", Milliseconds(6500)},
                 {Fault::kHeadCrash, Milliseconds(4500), "a2", Milliseconds(100)}};
  return plan;
}

// The keeper on a2 ends its part at the end of the lease, and cannot record why.
Plan EndThatNobodyRecorded() {
  Plan plan = TwoNodes(/*continues=*/true);
  plan.faults = {{Fault::kAgentCrash, Milliseconds(500), "a2", Milliseconds(6000)},
                 {Fault::kFailingDisk, Milliseconds(500), "a2", Milliseconds(6000)},
                 {Fault::kPartition, Milliseconds(500), "a2", Milliseconds(7000)}};
  return plan;
}

// The admin attests a2's part while its new agent still waits for the disk to report on it. The
// grace on a1 keeps the run going until the disk is back.
Plan AttestationOvertakesReport() {
  Plan plan = TwoNodes(/*continues=*/false);
  plan.calm_at = absl::Seconds(2);
  plan.jobs[0].grace = absl::Seconds(3);
  plan.jobs[0].programs["a1"].leader = Temper::kDeaf;
  plan.faults = {{Fault::kWipedAgentStore, Milliseconds(600), "a2", Milliseconds(1000)},
                 {Fault::kReboot, Milliseconds(700), "a2", Milliseconds(500)},
                 {Fault::kSlowDisk, Milliseconds(1000), "a2", Milliseconds(3000)}};
  return plan;
}

// The head's store goes back to before the `exec` on a1, which is then cut off. The `exec` on a2
// makes the job anew.
Plan JobThatAnOldStoreLacks() {
  Plan plan = TwoNodes(/*continues=*/false);
  JobPlan& job = plan.jobs[0];
  job.origin = Origin::kExec;
  job.at = Milliseconds(2000);
  job.programs["a2"].caller_delay = Milliseconds(1000);
  plan.faults = {{Fault::kPartition, Milliseconds(2150), "a1", Milliseconds(3000)},
                 {Fault::kOldHeadStore, Milliseconds(2200), "a1", Milliseconds(100)}};
  plan.cancels = {{.at = Milliseconds(3500), .job = "job1"}};
  return plan;
}

// The node a3 is added to the set, and asks for a part, while `cut_off` cannot hear of that. A
// cancel then goes through that node, and the job's last node has yet to ask.
Plan MemberThatAnAgentLacks(const std::string& cut_off) {
  Plan plan = TwoNodes(/*continues=*/false);
  plan.sets[0].nodes = {"a1", "a2", "a3", "a4"};
  JobPlan& job = plan.jobs[0];
  job.origin = Origin::kExec;
  job.at = Milliseconds(600);
  job.grace = Milliseconds(900);
  job.programs = {{"a1", {}},
                  {"a3", {.leader = Temper::kDeaf, .caller_delay = Milliseconds(1000)}},
                  {"a4", {.caller_delay = Milliseconds(5000)}}};
  plan.faults = {{Fault::kRemovedNode, Milliseconds(250), "a3", Milliseconds(750)},
                 {Fault::kPartition, Milliseconds(800), cut_off, Milliseconds(3000)}};
  plan.cancels = {{.at = Milliseconds(2000), .job = "job1", .via = cut_off}};
  return plan;
}

// The store of a2's agent goes back to before a part for remote commands. The new agent finds that
// part's keeper, which is soon done, and then hears from the head of a later part than it knows.
Plan KeeperOfAPartThatStartsOver() {
  Plan plan = TwoNodes(/*continues=*/false);
  plan.sets[0].has_provider = true;
  plan.sets[0].policy.set_action(v1::FallbackPolicy::STOP);
  *plan.sets[0].policy.mutable_fence_delay() = ToProto(Milliseconds(600));
  JobPlan& job = plan.jobs[0];
  job.programs.erase("a2");
  job.ssh = {{.from = "a1", .to = "a2", .after = Milliseconds(700), .lifetime = Milliseconds(50)}};
  plan.faults = {{Fault::kOldAgentStore, Milliseconds(1900), "a2", Milliseconds(1000)}};
  plan.cancels = {{.at = Milliseconds(2000), .job = "job1"}};
  plan.calm_at = Milliseconds(2900);
  return plan;
}

// After a reboot, a new keeper ends the job's container. The agent dies as it stores that.
Plan KeeperOfAPartFromBeforeTheBoot() {
  Plan plan = TwoNodes(/*continues=*/false);
  WorkPlan& work = plan.jobs[0].works.emplace_back(WorkPlan{.named = true});
  work.resource.mutable_containers()->set_engine(v1::Containers::DOCKER);
  work.resource.mutable_containers()->set_name("job1.1");
  plan.faults = {{Fault::kReboot, Milliseconds(1000), "a2", Milliseconds(500)},
                 {Fault::kAgentCrashAtWrite, Milliseconds(1400), "a2", Milliseconds(1000)}};
  return plan;
}

// The agent of a2 loses its state while the new keeper, which has never had a lease, ends the job's
// container.
Plan KeeperWithoutALease() {
  Plan plan = KeeperOfAPartFromBeforeTheBoot();
  plan.faults = {{Fault::kPartition, Milliseconds(900), "a2", Milliseconds(1500)},
                 {Fault::kReboot, Milliseconds(1000), "a2", Milliseconds(500)},
                 {Fault::kWipedAgentStore, Milliseconds(1510), "a2", Milliseconds(1000)}};
  return plan;
}

// The node a3 is out of the set when the head loses its store and a1 takes a cancel. The next head
// has it in the set again, and hears of its `exec` before it hears from a1.
Plan NewMemberOfANewHead() {
  Plan plan = TwoNodes(/*continues=*/false);
  plan.sets[0].nodes = {"a1", "a2", "a3"};
  JobPlan& job = plan.jobs[0];
  job.origin = Origin::kExec;
  job.grace = Milliseconds(900);
  job.programs = {{"a1", {.leader = Temper::kDeaf}},
                  {"a3", {.leader = Temper::kDeaf, .caller_delay = Milliseconds(300)}}};
  plan.faults = {{Fault::kRemovedNode, Milliseconds(400), "a3", Milliseconds(100)},
                 {Fault::kEmptyHeadStore, Milliseconds(450), "a1", Milliseconds(500)},
                 {Fault::kPartition, Milliseconds(1350), "a1", Milliseconds(2000)}};
  plan.cancels = {{.at = Milliseconds(900), .job = "job1", .via = "a1"}};
  return plan;
}

// Two parts on a2 end while its agent is paused, beside a stray that the last of them has to end.
Plan PartsThatEndTogether() {
  Plan plan = TwoNodes(/*continues=*/false);
  plan.sets[0].policy.set_strays(v1::FallbackPolicy::KILL);
  plan.has_gpus = true;
  plan.old_strays = {{.name = "leak"}};
  plan.jobs[0].grace = Milliseconds(300);
  plan.jobs[0].programs["a2"].leader = Temper::kDeaf;
  plan.jobs.push_back(plan.jobs[0]);
  plan.jobs[1].id = "job2";
  plan.cancels = {{.at = Milliseconds(1000), .job = "job1"},
                  {.at = Milliseconds(1000), .job = "job2"}};
  plan.faults = {{Fault::kAgentPause, Milliseconds(1100), "a2", Milliseconds(800)}};
  return plan;
}

}  // namespace

std::vector<Regression> Regressions() {
  std::vector<Regression> all = {
      {"an attested part does not return as a stray", AttestationOvertakesReport(), 1},
      {"a lost part cannot fail its job", EndThatNobodyRecorded(), 1},
  };
  // Several seeds, since one decides whether a partition cuts the peers off too.
  for (uint64_t seed = 1; seed <= 16; ++seed) {
    all.push_back({"peers hear only of promises that are stored", ForgottenPromise(), seed});
    all.push_back({"the agent's kill is not the command's failure", KillForAHungKeeper(), seed});
    all.push_back(
        {"a job waits for nodes that the head has not heard", JobThatAnOldStoreLacks(), seed});
    all.push_back(
        {"a new member joins only parts that know of it", MemberThatAnAgentLacks("a1"), seed});
    all.push_back({"a relay goes by its peers' rosters too", MemberThatAnAgentLacks("a2"), seed});
    all.push_back({"no keeper is forgotten", KeeperOfAPartThatStartsOver(), seed});
    all.push_back({"nor is one after a reboot", KeeperOfAPartFromBeforeTheBoot(), seed});
    all.push_back({"nor one that never had a lease", KeeperWithoutALease(), seed});
    all.push_back({"a new head hears its nodes out first", NewMemberOfANewHead(), seed});
    all.push_back({"one of two parts ends the strays", PartsThatEndTogether(), seed});
  }
  return all;
}

}  // namespace allstop::sim
