#include "tests/sim/plan.h"

#include <algorithm>
#include <utility>

#include "common/model/policy.h"
#include "common/model/resources.h"
#include "tests/sim/random.h"

namespace allstop::sim {

const std::array<const char*, Fault::kKinds> kFaultNames = {"head crashes",
                                                            "head pauses",
                                                            "agent crashes",
                                                            "agent pauses",
                                                            "keeper crashes",
                                                            "keeper pauses",
                                                            "broken streams",
                                                            "partitions",
                                                            "one-way partitions",
                                                            "heads cut off",
                                                            "head crashes at a write",
                                                            "agent crashes at a write",
                                                            "spells of repeated messages",
                                                            "reboots",
                                                            "orderly reboots",
                                                            "preemptions without notice",
                                                            "preemptions with notice",
                                                            "clock jumps",
                                                            "old head stores",
                                                            "empty head stores",
                                                            "wiped agent stores",
                                                            "failing disks",
                                                            "slow disks",
                                                            "failing providers",
                                                            "slow providers",
                                                            "stale providers",
                                                            "spells of failing checks",
                                                            "old agent stores",
                                                            "holds",
                                                            "new policies",
                                                            "removals of a node",
                                                            "deletions of a set"};

namespace {

using Policy = v1::FallbackPolicy;

// The agents have called by then.
constexpr Time kOpening = absl::Milliseconds(200);

absl::Duration Ticks(int count) { return count * AwakeClock::kTick; }

class Planner {
 public:
  explicit Planner(uint64_t seed) : random_(seed) {}

  Plan Draw() && {
    plan_.gentle = random_.Percent(12);
    plan_.provider_names_launches = random_.Percent(75);
    const int size = random_.OneOf({1, 2, 2, 3, 3, 4});
    AddSet("a", size, DrawLeaseTicks());
    AddSet("b", random_.OneOf({1, 1, 1, 2}), 40);
    if (random_.Percent(15)) {
      plan_.head_machine = "a1";
      plan_.sets[1].served = !PowersOff(plan_.sets[0].policy);
    }
    for (int left = random_.Between(1, 3); left > 0; --left) AddJob();
    plan_.gentle ? AddOutages() : AddFaults();
    for (JobPlan& job : plan_.jobs) {
      if (job.origin != Origin::kAdopt && random_.Percent(30)) AddSsh(job);
    }
    if (random_.Percent(30)) AddGpus();
    return std::move(plan_);
  }

 private:
  void AddSet(const std::string& name, int size, int lease_ticks) {
    SetPlan& set = plan_.sets.emplace_back();
    set.name = name;
    for (int i = 1; i <= size; ++i) set.nodes.push_back(name + std::to_string(i));
    set.policy = DrawPolicy(lease_ticks);
    set.has_provider = random_.Percent(PowersOff(set.policy) ? 80 : 50);
  }

  int DrawLeaseTicks() { return random_.OneOf({20, 30, 40, 40}); }

  Policy DrawPolicy(int lease_ticks) {
    Policy policy;
    policy.set_action(
        random_.OneOf({Policy::KILL_JOBS, Policy::STOP, Policy::TERMINATE, Policy::REBOOT}));
    policy.set_scope(random_.OneOf({Policy::NODE_SET, Policy::FAILED_NODES}));
    *policy.mutable_lease() = ToProto(Ticks(lease_ticks));
    *policy.mutable_ack_timeout() = ToProto(Ticks(random_.Between(8, 20)));
    *policy.mutable_kill_timeout() = ToProto(Ticks(random_.Between(2, 10)));
    *policy.mutable_fence_delay() = ToProto(Ticks(random_.Between(0, 10)));
    return policy;
  }

  // The head's own set keeps its action, since that decides which sets the head may serve.
  Policy DrawNewPolicy(const std::string& node) {
    const SetPlan& set = plan_.sets[node.starts_with("a") ? 0 : 1];
    Policy policy = DrawPolicy(DrawLeaseTicks());
    if (std::ranges::count(set.nodes, plan_.head_machine) > 0) {
      policy.set_action(set.policy.action());
    }
    return policy;
  }

  Temper DrawTemper() {
    if (!plan_.gentle && random_.Percent(7)) return Temper::kUnkillable;
    return random_.OneOf({Temper::kObedient, Temper::kCheckpointing, Temper::kDeaf});
  }

  Program DrawProgram(bool finite) {
    Program program{.leader = DrawTemper()};
    if (random_.Percent(35)) program.child = DrawTemper();
    program.delay = random_.Millis(10, 3000);
    program.child_escapes = program.child && random_.Percent(30);
    if (finite) program.lifetime = random_.Millis(0, 2500);
    if (!plan_.gentle && random_.Percent(25)) program.exit_code = 1;
    return program;
  }

  void AddJob() {
    const SetPlan& set = plan_.sets[plan_.sets[1].served && random_.Percent(15) ? 1 : 0];
    JobPlan job{.id = "job" + std::to_string(plan_.jobs.size() + 1)};
    job.at = kOpening + random_.Millis(0, plan_.jobs.empty() ? 300 : 4000);
    job.grace = Ticks(random_.Between(0, 10));
    job.continues = !FencesWholeSet(set.policy) && random_.Percent(35);
    if (!plan_.gentle && random_.Percent(35)) {
      job.origin = random_.OneOf({Origin::kExec, Origin::kExec, Origin::kAdopt});
    }
    if (job.origin == Origin::kRun && random_.Percent(15))
      job.reservation = random_.Millis(0, 1000);
    const bool finite = random_.Percent(30);
    for (const std::string& node : set.nodes) {
      if (random_.Percent(75)) job.programs[node] = DrawProgram(finite);
    }
    if (job.programs.empty()) job.programs[set.nodes[0]] = DrawProgram(finite);
    if (job.origin == Origin::kExec) AddCallers(job);
    if (job.origin == Origin::kAdopt) job.programs = {*job.programs.begin()};
    if (job.origin != Origin::kAdopt && random_.Percent(35)) AddWorks(job);
    const Time start = job.at + job.reservation.value_or(Time());
    Note(start);
    for (int left = plan_.gentle ? 0 : random_.OneOf({0, 1, 1, 2}); left > 0; --left) {
      CancelPlan cancel{.at = Near(start), .job = job.id};
      if (random_.Percent(35)) cancel.via = random_.Pick(set.nodes);
      if (random_.Percent(30)) cancel.grace = Ticks(random_.Between(0, 10));
      Note(cancel.at);
      plan_.cancels.push_back(cancel);
    }
    plan_.jobs.push_back(std::move(job));
  }

  void AddCallers(JobPlan& job) {
    for (auto& [node, program] : job.programs) {
      program.caller_delay = random_.Millis(0, random_.OneOf({20, 600}));
      if (random_.Percent(15))
        program.caller_lifetime = random_.Millis(0, random_.OneOf({80, 2500}));
      Note(job.at + program.caller_delay);
    }
  }

  void AddWorks(JobPlan& job) {
    for (int left = random_.Between(1, 2); left > 0; --left) {
      const std::string number = std::to_string(plan_.jobs.size() + 1);
      const std::string prefix = random_.Percent(35) ? "slurm-step:" : "docker:job";
      job.works.push_back({.resource = *ParseResource(absl::StrCat(prefix, number, ".", left)),
                           .named = job.origin == Origin::kRun && random_.Percent(35),
                           .after = random_.Millis(0, random_.OneOf({20, 1000})),
                           .making_time = random_.Millis(0, random_.OneOf({20, 1000})),
                           .deaf = random_.Percent(50)});
      Note(job.at + job.works.back().after);
    }
  }

  void AddSsh(JobPlan& job) {
    std::vector<std::string> own;
    for (const auto& [node, program] : job.programs) own.push_back(node);
    const SetPlan& set = plan_.sets[own[0].starts_with("a") ? 0 : 1];
    for (int count = random_.Between(1, 4), i = 0; i < count; ++i) {
      SshPlan call{.from = random_.Pick(own), .to = random_.Pick(set.nodes)};
      if (i > 0 && random_.Percent(35)) {
        call.caller = random_.Between(0, i - 1);
        call.from = job.ssh[call.caller].to;
      }
      call.after = random_.Millis(0, random_.OneOf({20, 300, 2000}));
      call.login_time = random_.Millis(1, random_.OneOf({20, 1000}));
      call.temper = DrawTemper();
      call.delay = random_.Millis(10, 3000);
      if (random_.Percent(25)) call.lifetime = random_.Millis(0, 1000);
      // As under mpirun, the far node's own command may have nothing to do.
      if (call.to != call.from && job.programs.contains(call.to) && !plan_.gentle &&
          random_.Percent(40)) {
        job.programs[call.to].lifetime = random_.Millis(0, 300);
        job.programs[call.to].exit_code = 0;
      }
      job.ssh.push_back(call);
    }
  }

  void AddGpus() {
    plan_.has_gpus = true;
    const auto choose = [this](Policy& policy) {
      policy.set_strays(random_.OneOf({Policy::HOLD, Policy::KILL, Policy::KILL, Policy::NAME}));
      policy.add_allowed_strays(kAllowedStray);
    };
    for (SetPlan& set : plan_.sets) choose(set.policy);
    for (Fault& fault : plan_.faults) {
      if (fault.kind == Fault::kNewPolicy) choose(fault.policy);
    }
    for (const char* name : {kAllowedStray, "forgotten"}) {
      if (random_.Percent(60))
        plan_.old_strays.push_back({.name = name, .deaf = random_.Percent(50)});
    }
    for (JobPlan& job : plan_.jobs) {
      if (!random_.Percent(60)) continue;
      job.stray = {.name = "train",
                   .after = random_.Millis(0, random_.OneOf({20, 1000})),
                   .lifetime = random_.Millis(0, 10000),
                   .deaf = random_.Percent(50)};
    }
  }

  void AddOutages() {
    const absl::Duration lease = FromProto(plan_.sets[0].policy.lease());  // The shorter one.
    Time at = kOpening + random_.Millis(0, 1000);
    for (int left = random_.Between(1, 2); left > 0; --left) {
      const auto kind = static_cast<Fault::Kind>(random_.Between(0, Fault::kLastOutage));
      const absl::Duration longest = lease - Ticks(1);
      const absl::Duration length = random_.Percent(60) ? longest : random_.UpTo(longest);
      plan_.faults.push_back({kind, at, DrawNode(), length});
      at += length + Ticks(8);  // Time to reconnect, so that two outages do not make one.
    }
    Note(at);
    // A command whose exit status is lost with its keeper fails its job. The next outage would then
    // meet a cancel under way, which is not gentle.
    if (plan_.faults.size() == 1 || !Has(Fault::kKeeperCrash)) return;
    for (JobPlan& job : plan_.jobs) {
      for (auto& [node, program] : job.programs) program.lifetime = kNever;
    }
  }

  void AddFaults() {
    const absl::Duration lease = FromProto(plan_.sets[0].policy.lease());
    const std::string victim = DrawNode();
    bool lost_head_store = false;
    bool wiped = false;
    bool rolled_back = false;
    // A few kinds to a run, so that each gets to meet the others and itself.
    std::vector<Fault::Kind> kinds(random_.Between(2, 7));
    for (Fault::Kind& kind : kinds) {
      kind = static_cast<Fault::Kind>(random_.Between(0, Fault::kKinds - 1));
    }
    for (int left = random_.Between(1, 12); left > 0; --left) {
      Fault fault{.kind = random_.Pick(kinds)};
      // A part that neither the head's store nor its node's remembers is beyond any promise.
      if (fault.kind == Fault::kOldHeadStore || fault.kind == Fault::kEmptyHeadStore) {
        if (wiped || std::exchange(lost_head_store, true)) continue;
      } else if (fault.kind == Fault::kWipedAgentStore) {
        if (lost_head_store || rolled_back) continue;
        wiped = true;
      } else if (fault.kind == Fault::kOldAgentStore) {
        if (lost_head_store || std::exchange(wiped, true)) continue;
        rolled_back = true;
      }
      fault.at = Near(random_.Pick(moments_));
      fault.machine = random_.Percent(60) ? victim : DrawNode();
      const bool any_machine = fault.kind == Fault::kFailingDisk ||
                               fault.kind == Fault::kSlowDisk || fault.kind == Fault::kClockJump;
      if (any_machine && random_.Percent(40)) fault.machine = kHeadMachine;
      fault.length = random_.UpTo(random_.OneOf({Ticks(3), lease, lease + Ticks(50)}));
      if (fault.kind == Fault::kNewPolicy) fault.policy = DrawNewPolicy(fault.machine);
      Note(fault.at);
      plan_.calm_at = std::max(plan_.calm_at, fault.at + fault.length);
      plan_.faults.push_back(fault);
    }
  }

  bool Has(Fault::Kind kind) const {
    return std::ranges::count(plan_.faults, kind, &Fault::kind) > 0;
  }

  std::string DrawNode() { return random_.Pick(plan_.sets[random_.Percent(12) ? 1 : 0].nodes); }

  // Bugs live in narrow windows, so events crowd around earlier ones.
  Time Near(Time moment) {
    const int reach = random_.OneOf({15, 300, 2500});
    return std::max(kOpening, moment + random_.Millis(-reach / 4, reach));
  }

  void Note(Time moment) {
    moments_.push_back(moment);
    plan_.calm_at = std::max(plan_.calm_at, moment + Ticks(1));
  }

  Random random_;
  Plan plan_;
  std::vector<Time> moments_;
};

}  // namespace

v1::JobSpec SpecOf(const JobPlan& job) {
  v1::JobSpec spec;
  *spec.mutable_stop_policy()->mutable_grace() = ToProto(job.grace);
  if (job.continues) spec.set_on_node_lost(v1::JobSpec::CONTINUE);
  return spec;
}

Plan DrawPlan(uint64_t seed) {
  Plan plan = Planner(seed).Draw();
  plan.two_heads = seed % 3 == 0 && plan.head_machine == kHeadMachine;
  if (plan.two_heads && plan.gentle) {
    // However short a crash, the leader's lease has to run out before the next outage.
    if (plan.faults.size() > 1) plan.faults[1].at += kLeaderLease;
    plan.calm_at += 2 * kLeaderLease;
  }
  return plan;
}

}  // namespace allstop::sim
