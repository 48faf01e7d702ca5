#include "tests/sim/works.h"

#include <utility>

#include "common/model/policy.h"
#include "common/model/resources.h"
#include "tests/sim/keeper.h"
#include "tests/sim/strays.h"
#include "tests/sim/world.h"

namespace allstop::sim {
namespace {

// As in common/part/job_socket.cc.
constexpr absl::Duration kReplacementTime = absl::Seconds(5);
constexpr absl::Duration kRedial = absl::Milliseconds(50);

// One work on its way into being. It stops wherever it is when the leader dies.
struct Making {
  void CallKeeper(Time give_up) const {
    if (!leader.runs() || world.now() >= give_up) return;
    const auto retry = [*this, give_up] {
      world.scheduler.After(kRedial, [*this, give_up] { CallKeeper(give_up); });
    };
    if (!IsAlive(directory->keeper)) return retry();
    wire::Attachment attachment;
    *attachment.add_tracked()->mutable_resource() = plan.resource;
    attachment.mutable_tracked(0)->add_program("cli");
    directory->keeper->Attach(attachment, [*this, retry](const absl::Status& answer) {
      if (answer.ok()) Make();
      if (absl::IsUnavailable(answer)) retry();
    });
  }

  void Make() const {
    const Work work{
        .job = leader.job,
        .plan = &plan,
        .announced_at = plan.named ? leader.born_at : world.now(),
        .announced_in_grace = leader.signalled && !PowersOff(world.oracle.PolicyOn(machine))};
    world.scheduler.After(plan.making_time, [*this, work] {
      if (!leader.runs()) return;
      world.Trace(machine.name, leader.job, " makes ", ShowResource(plan.resource));
      world.Count(work.off_node() ? "steps made" : "containers made");
      machine.works.push_back(work);
    });
  }

  World& world;
  Machine& machine;
  const Process& leader;
  std::shared_ptr<PartDirectory> directory;
  const WorkPlan& plan;
};

void End(World& world, const Machine& machine, Work& work) {
  if (!std::exchange(work.alive, false)) return;
  world.Trace(machine.name, ShowResource(work.plan->resource), " ends");
}

}  // namespace

void MakeWorks(World& world, Machine& machine, Process& leader,
               const std::shared_ptr<PartDirectory>& directory) {
  for (const WorkPlan& plan : world.JobNamed(leader.job).works) {
    world.scheduler.After(plan.after, [making = Making{world, machine, leader, directory, plan}] {
      making.plan.named ? making.Make() : making.CallKeeper(making.world.now() + kReplacementTime);
    });
  }
}

absl::StatusOr<wire::HelperResponse> RunHelper(World& world, Machine& machine,
                                               const wire::HelperRequest& request) {
  if (world.now() < machine.checks_fail_until) {
    world.Count("checks that failed");
    world.oracle.Observe(machine);
    return absl::UnavailableError("the engine does not answer");
  }
  if (request.unclaimed()) return CheckGpus(world, machine, request);
  wire::HelperResponse response;
  response.mutable_check()->set_result(v1::Check::GONE);
  for (Work& work : machine.works) {
    if (!work.alive || !Same(work.plan->resource, request.tracked().resource())) continue;
    response.set_seen(true);
    if (request.rung() == wire::HelperRequest::KILL) {
      world.oracle.OnSignal(machine, work.job);
      End(world, machine, work);
      continue;
    }
    response.mutable_check()->set_result(v1::Check::ALIVE);
    if (request.rung() != wire::HelperRequest::SIGNAL) continue;
    world.oracle.OnSignal(machine, work.job);
    if (work.plan->deaf) continue;
    world.scheduler.After(world.random.Millis(0, 200),
                          [&world, &machine, &work] { End(world, machine, work); });
  }
  return response;
}

}  // namespace allstop::sim
