#include "tests/sim/strays.h"

#include <algorithm>
#include <string>
#include <utility>

#include "common/model/policy.h"
#include "tests/sim/world.h"

namespace allstop::sim {
namespace {

void ExitAfter(World& world, const Machine& machine, Stray& stray, absl::Duration delay) {
  world.scheduler.After(delay, [&world, &machine, &stray] {
    if (std::exchange(stray.alive, false))
      world.Trace(machine.name, "the stray ", stray.pid, " exits");
  });
}

void Add(World& world, Machine& machine, const StrayPlan& plan, const std::string& job) {
  const int pid = static_cast<int>(machine.strays.size()) + 1;
  Stray& stray = machine.strays.emplace_back(
      Stray{.pid = pid, .job = job, .plan = &plan, .came_at = world.now()});
  world.Trace(machine.name, "the stray ", pid, " comes", job.empty() ? "" : ", for ", job);
  if (plan.lifetime != kNever) ExitAfter(world, machine, stray, plan.lifetime);
}

// A helper remembers for its own keeper whom it has signalled, and when.
void Climb(World& world, Machine& machine, Stray& stray, const wire::HelperRequest& request) {
  const auto [signal, first] = stray.signalled_at.try_emplace(request.job_id(), world.now());
  const bool kill = world.now() - signal->second >= FromProto(request.strays().end().grace());
  if (!first && !kill) return;
  world.Trace(machine.name, request.job_id(), kill ? " kills" : " signals", " the stray ",
              stray.pid);
  world.Count(kill ? "strays killed" : "strays signalled");
  world.oracle.OnStraySignalled(machine, stray, request.job_id());
  if (kill || !stray.plan->deaf) ExitAfter(world, machine, stray, world.random.Millis(0, 50));
}

// All jobs have one account, so a stray is suspect to each part during which it came.
bool CameDuring(const Machine& machine, const Stray& stray, const std::string& job) {
  return std::ranges::any_of(machine.processes, [&](const Process& process) {
    return process.job == job && process.born_at <= stray.came_at;
  });
}

}  // namespace

void MakeStray(World& world, Machine& machine, const Process& leader) {
  const JobPlan& job = world.JobNamed(leader.job);
  if (!job.stray) return;
  world.scheduler.After(job.stray->after, [&world, &machine, &leader, &job] {
    if (leader.runs()) Add(world, machine, *job.stray, job.id);
  });
}

void AddOldStrays(World& world, Machine& machine) {
  if (machine.set == nullptr) return;
  for (const StrayPlan& plan : world.plan.old_strays) Add(world, machine, plan, "");
}

wire::HelperResponse CheckGpus(World& world, Machine& machine, const wire::HelperRequest& request) {
  wire::HelperResponse response;
  response.mutable_check()->set_result(v1::Check::GONE);
  response.set_irrelevant(true);
  if (!request.settled()) return response;
  wire::StrayReport& report = *response.mutable_strays();
  for (Stray& stray : machine.strays) {
    if (!stray.alive || IsAllowedStray(request.strays().allowed(), stray.plan->name)) continue;
    wire::StrayReport::Stray& reported = *report.add_strays();
    reported.mutable_holder()->set_pid(stray.pid);
    reported.mutable_holder()->set_suspect(CameDuring(machine, stray, request.job_id()));
    reported.set_endable(true);
    if (reported.holder().suspect()) world.Count("suspect strays reported");
    if (request.strays().has_end()) Climb(world, machine, stray, request);
  }
  return response;
}

}  // namespace allstop::sim
