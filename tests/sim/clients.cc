#include "tests/sim/clients.h"

#include "common/model/cancel_request.h"
#include "common/model/power.h"
#include "common/model/requests.h"
#include "head/core/shared/blind_spots.h"
#include "tests/sim/admissions.h"
#include "tests/sim/agent.h"
#include "tests/sim/head.h"
#include "tests/sim/relay.h"
#include "tests/sim/sets.h"
#include "tests/sim/world.h"

namespace allstop::sim {
namespace {

constexpr absl::Duration kAdminRound = absl::Milliseconds(700);

// For a request that names a job.
void CallAboutJob(World& world, const std::string& job_id,
                  const std::function<void(Head&)>& request) {
  CallHead(world, [job_id, request](Head& head) {
    head.WithJobs({job_id}, [&head, request] { request(head); });
  });
}

template <typename Request>
Request RequestFor(const JobPlan& job) {
  Request request;
  request.set_job_id(job.id);
  v1::JobSpec& spec = *request.mutable_spec() = SpecOf(job);
  for (const auto& [node, program] : job.programs) spec.add_nodes(node);
  return request;
}

void Submit(World& world, const JobPlan& job, bool run) {
  CallAboutJob(world, job.id, [&world, &job, run](Head& head) {
    auto request = RequestFor<v1::RunJobRequest>(job);
    request.mutable_command()->add_argv("work");
    for (const WorkPlan& work : job.works) {
      if (work.named) *request.mutable_command()->add_resources() = work.resource;
    }
    const absl::Status status =
        run ? head.core().RunJob(kUser, request).status()
            : head.core().CreateJob(kUser, RequestFor<v1::CreateJobRequest>(job)).status();
    world.Trace(kUser, run ? "runs " : "creates ", job.id, job.continues ? " (continue): " : ": ",
                status.ToString());
    if (status.ok()) world.oracle.OnSubmitted(job.id);
    if (run) world.Count(status.ok() ? "jobs run" : "jobs refused");
  });
}

void CancelAtHead(World& world, const v1::CancelJobsRequest& request) {
  CallAboutJob(world, request.job_ids(0), [&world, request](Head& head) {
    const auto cancelled = head.core().CancelJobs(kUser, request);
    if (!cancelled.ok()) return world.Fail("a cancel is refused: ", cancelled.status().message());
    std::optional<v1::Job> view;
    if (!cancelled->job_ids.empty()) {
      view = *head.core().GetJob(cancelled->job_ids[0]);
    }
    head.WhenSettled([&world, id = request.job_ids(0), view](bool stored) {
      if (view) world.oracle.OnAnswer(*view, /*relayed=*/false);
      if (stored) world.oracle.OnCancelStoredByHead(id);
    });
  });
}

void CancelAtAgent(World& world, Agent* agent, const v1::CancelJobsRequest& request) {
  if (!IsAlive(agent)) return;
  agent->Post([&world, agent, request] {
    RelayCancel(world, *agent, request.job_ids(0),
                *CheckCancel(request, kUser, agent->state().now.wall));
  });
}

void Cancel(World& world, const CancelPlan& plan) {
  world.Trace(kUser, "cancels ", plan.job, " through ", plan.via.empty() ? "the head" : plan.via);
  world.oracle.OnCancelRequested(plan);
  v1::CancelJobsRequest request;
  request.add_job_ids(plan.job);
  if (plan.grace) *request.mutable_stop_policy()->mutable_grace() = ToProto(*plan.grace);
  plan.via.empty() ? CancelAtHead(world, request)
                   : CancelAtAgent(world, world.machines.at(plan.via).agent, request);
}

// Whether nobody but an admin can know that the node's parts are gone.
bool NeedsAttestation(const World& world, const Machine& machine, const head::Node& node) {
  const bool never_heard =
      !node.record->has_incarnation() || (node.record->take_over() && node.record->unaccounted());
  if (power::IsOff(world.cloud.PowerOf(machine))) return !machine.set->has_provider || never_heard;
  return machine.ever_wiped && machine.ever_halted;
}

void TendNode(World& world, head::Core& core, const head::Node& node) {
  if (node.refusal.find("take-over") != std::string::npos && !node.record->take_over()) {
    v1::TakeOverNodesRequest request;
    request.add_nodes(node.name());
    core.TakeOverNodes(kAdmin, request).IgnoreError();
  }
  Machine& machine = world.machines.at(node.name());
  // A job that lacks some of its nodes waits for every node that the head has yet to hear.
  const bool awaited =
      !node.open_jobs.empty() || ((AwaitsFirstHello(node) || node.foreign) && !machine.up());
  if (!world.calm() || !awaited || !NeedsAttestation(world, machine, node)) return;
  for (const std::string& job : node.open_jobs) {
    const head::Part& part = PartOn(core.inspect(), node, job);
    if (machine.up() && part.record->incarnation().boot_id() == machine.boot_id()) return;
    if (!world.JobNamed(job).plain()) machine.EndByHand(job);
    if (machine.Runs(job)) return;
  }
  v1::ConfirmNodeOffRequest request;
  request.set_node(node.name());
  request.set_reason("seen at the console");
  core.ConfirmNodeOff(kAdmin, request).IgnoreError();
}

// The machines on which Allstop cannot check what the job holds, or nothing if it has another part
// that is STUCK. An admin's word covers all of those, so it has to wait for them.
std::vector<Machine*> BeyondChecking(World& world, const head::Job& job) {
  std::vector<Machine*> machines;
  for (const v1::OffNodePart& left : job.record->job().off_node_parts()) {
    if (left.outcome() == v1::Part::STUCK)
      machines.push_back(&world.machines.at(left.former_node()));
  }
  for (const auto& [node, part] : job.parts) {
    if (part.status().outcome() != v1::Part::STUCK) continue;
    Machine& machine = world.machines.at(node);
    if (!machine.HasLostTrackOf(world.JobNamed(job.id()))) return {};
    machines.push_back(&machine);
  }
  return machines;
}

// The admin ends by hand what is beyond checking, and then vouches for it.
void TendJob(World& world, Head& head, const std::string& id) {
  const head::Job* job = head.JobNamed(id);
  if (job == nullptr) return;
  const std::vector<Machine*> machines = BeyondChecking(world, *job);
  if (machines.empty()) return;
  for (Machine* machine : machines) machine->EndByHand(id);
  v1::ConfirmGoneRequest request;
  request.set_job_id(id);
  request.set_reason("ended by hand");
  const absl::Status status = head.core().ConfirmGone(kAdmin, request);
  world.Trace(kAdmin, "confirms that ", id, " is gone: ", status.ToString());
  if (status.ok()) world.Count("jobs confirmed gone");
}

// The head's machine is started again, or the head is moved if there is no machine left.
void ReviveHead(World& world) {
  if (world.cloud.PowerOf(*world.head_machine) == v1::Node::TERMINATED) {
    world.head_machine = &world.machines.at(kHeadMachine);
  }
  world.cloud.Launch(*world.head_machine);
  world.StartHead();
}

void MakeRounds(World& world) {
  if (world.calm()) ReviveHead(world);
  CallHead(world, [&world](Head& head) {
    head::Core& core = head.core();
    DefineSets(world, core);
    for (const auto& [name, node] : core.inspect().nodes) TendNode(world, core, node);
  });
  for (const JobPlan& job : world.plan.jobs) {
    if (!world.calm()) break;
    CallAboutJob(world, job.id, [&world, &job](Head& head) { TendJob(world, head, job.id); });
  }
  world.scheduler.After(kAdminRound, [&world] { MakeRounds(world); });
}

}  // namespace

void StartClients(World& world) {
  MakeRounds(world);
  for (const JobPlan& job : world.plan.jobs) {
    if (job.origin != Origin::kRun) {
      for (const auto& [node, program] : job.programs) {
        Machine& machine = world.machines.at(node);
        world.scheduler.At(job.at + program.caller_delay,
                           [&] { RequestPart(world, job, machine); });
      }
      continue;
    }
    if (job.reservation) world.scheduler.At(job.at, [&] { Submit(world, job, /*run=*/false); });
    world.scheduler.At(job.at + job.reservation.value_or(Time()),
                       [&] { Submit(world, job, /*run=*/true); });
  }
  for (const CancelPlan& cancel : world.plan.cancels) {
    world.scheduler.At(cancel.at, [&] { Cancel(world, cancel); });
  }
}

void CancelRunningJobs(World& world) {
  if (!IsRunning(world.head)) return;
  for (const auto& [id, job] : world.head->peek().jobs.open()) {
    if (job.record->job().state() == v1::Job::RUNNING) Cancel(world, {.job = id});
  }
}

}  // namespace allstop::sim
