#include "tests/sim/admissions.h"

#include <memory>
#include <utility>

#include "tests/sim/agent.h"
#include "tests/sim/keeper.h"
#include "tests/sim/world.h"

namespace allstop::sim {
namespace {

agent::PendingAdmission AdmissionFor(const JobPlan& job, const Machine& machine) {
  agent::PendingAdmission admission;
  wire::AdmissionRequest& request = admission.request;
  request.set_job_id(job.id);
  request.set_admission_id(job.id + "@" + machine.name);
  *request.mutable_spec() = SpecOf(job);
  request.mutable_spec()->set_num_nodes(static_cast<int>(job.programs.size()));
  request.mutable_command()->add_argv("work");
  request.mutable_command()->set_user(kUser);
  admission.setup.mutable_caller()->mutable_account();
  admission.setup.set_cgroup("/callers/" + job.id);
  if (job.origin == Origin::kAdopt) {
    request.set_adopter(kUser);
    admission.setup.mutable_adoptee();
  }
  return admission;
}

void WakeKeeper(const PartDirectory& directory) {
  if (IsAlive(directory.keeper)) directory.keeper->Post([] {});
}

// `allstop exec` has been told where its keeper is.
void RunExec(World& world, const JobPlan& job, Machine& machine) {
  const std::shared_ptr<PartDirectory> directory = machine.directories.at(job.id);
  directory->exec.emplace();
  world.scheduler.After(world.random.Millis(1, 60), [directory] {
    if (!directory->exec || directory->exec->caller_gone) return;
    directory->exec->has_reaper = true;
    WakeKeeper(*directory);
  });
  const absl::Duration lifetime = job.programs.at(machine.name).caller_lifetime;
  if (lifetime == kNever) return;
  world.scheduler.After(lifetime, [&world, &job, &machine, directory] {
    if (!directory->exec) return;
    world.Trace(machine.name, "`allstop exec` of ", job.id, " is killed");
    world.Count("callers killed");
    world.oracle.OnCancelRequested({.job = job.id});
    directory->exec->caller_gone = true;
    WakeKeeper(*directory);
  });
}

}  // namespace

void RequestPart(World& world, const JobPlan& job, Machine& machine) {
  if (IsAlive(machine.agent) && machine.agent->IsAskedFor(job.id)) {
    return world.scheduler.After(absl::Milliseconds(5), [&] { RequestPart(world, job, machine); });
  }
  const bool execs = job.origin == Origin::kExec;
  world.Trace(kUser, execs ? "execs " : "adopts a process as ", job.id, " on ", machine.name);
  world.oracle.OnSubmitted(job.id);
  const auto done = [&world, &job, &machine, execs](const absl::Status& status) {
    world.Trace(machine.name, "the admission of ", job.id, ": ", status.ToString());
    if (!status.ok()) return world.oracle.OnNotAdmitted(job.id);
    world.Count(execs ? "parts of exec admitted" : "processes adopted");
    if (execs) RunExec(world, job, machine);
  };
  if (!IsAlive(machine.agent)) return done(absl::UnavailableError("there is no agent"));
  machine.agent->Admit(AdmissionFor(job, machine), done);
}

}  // namespace allstop::sim
