#include "agent/keeper/driver/helper_pool.h"

#include <unistd.h>

#include <string>

#include "common/model/resources.h"
#include "common/model/tracked_resources.h"
#include "common/os/system.h"
#include "common/part/files.h"
#include "common/part/job_socket.h"

namespace allstop::agent {

void HelperPool::Start(StartHelper task) {
  wire::HelperRequest& request = task.request;
  const ResourceTraits traits = TraitsOf(request.tracked().resource());
  wire::ExecContext& context = *request.mutable_tracked()->mutable_exec_context();
  if (!RunsAmongJobsMounts(request.tracked())) context.clear_mount_namespace();
  if (traits.role == ResourceTraits::Role::kCommands) AddShims(context);
  if (traits.role == ResourceTraits::Role::kClaim &&
      request.rung() != wire::HelperRequest::ATTACH &&
      request.rung() != wire::HelperRequest::WATCH) {
    pids_.AddTo(request);
    for (const pid_t pid : processes_.remote.ReaperPids()) request.add_remote_reaper_pids(pid);
  }
  request.set_start_ticks(processes_.tree.leader().start_ticks);
  request.set_subreaper_pid(processes_.tree.subreaper().pid);
  if (gpu_watcher_) request.set_gpu_watcher(gpu_watcher_->name());
  const HelperRun::Place place{task.contained ? processes_.leftovers.Open() : "",
                               mount_namespaces_.Get(context.mount_namespace()),
                               task.runs_hooks ? processes_.leftovers.mark_of_hooks() : 0};
  const auto started = runs_.try_emplace(task.run, loop_, request, traits.run_timeout, place).first;
  const std::optional<Child>& helper = started->second.child();
  if (!helper) return;
  processes_.exempt.Add(helper->id());
  if (task.runs_hooks) processes_.leftovers.OnHooksStarted(helper->id());
}

void HelperPool::Collect(KeeperCore& core) {
  std::erase_if(runs_, [&](const auto& entry) {
    const auto& [id, run] = entry;
    const auto answer = run.Result();
    if (!answer) {
      if (run.HasWritten()) core.OnHelperAnswering(id);
      return false;
    }
    if (answer->ok()) pids_.Add(**answer);
    core.OnHelperAnswer(Now(), id, *answer);
    return true;
  });
}

std::unique_ptr<HelperRun> HelperPool::Publish(const wire::Attachment& attachment,
                                               const wire::Account& account) {
  wire::HelperRequest request;
  *request.mutable_tracked()->mutable_account() = account;
  *request.mutable_claims() = attachment.claims();
  auto run =
      std::make_unique<HelperRun>(loop_, request, ResourceTraits().run_timeout, HelperRun::Place());
  if (const std::optional<Child>& helper = run->child()) processes_.exempt.Add(helper->id());
  return run;
}

// Standalone keepers share no watcher, since each may be shown other GPUs, by a cgroup of Slurm's
// or by a container.
void HelperPool::HoldGpuWatcher() {
  const std::string& shared = setup_.gpu_watcher();
  gpu_watcher_.emplace(loop_, shared.empty() ? RandomHex(8) : shared, processes_.exempt);
}

// A helper that is told to be among the job's mounts, and finds that it is not, fails its check.
bool HelperPool::RunsAmongJobsMounts(const wire::TrackedResource& tracked) const {
  using Mounts = ResourceTraits::Mounts;
  const Mounts mounts = TraitsOf(tracked.resource()).mounts;
  if (mounts == Mounts::kJobs) return true;
  if (mounts == Mounts::kKeepers || setup_.rebooted()) return false;
  const bool can_enter =
      geteuid() == 0 && mount_namespaces_.Get(tracked.exec_context().mount_namespace()) >= 0;
  return can_enter || (mounts == Mounts::kJobsUnlessShimmed && tracked.program().empty());
}

// Hooks get the part's shims and job socket, so that their containers and steps are followed too.
void HelperPool::AddShims(wire::ExecContext& context) const {
  const std::string& directory = setup_.runtime_directory();
  Environment environment = EnvironmentOf(context);
  if (!environment[kRuntimeDirectoriesVariable].starts_with(directory)) {
    context.add_environment(absl::StrCat(kRuntimeDirectoriesVariable, "=", directory, ":",
                                         environment[kRuntimeDirectoriesVariable]));
    context.add_environment(
        absl::StrCat("PATH=", ShimDirectory(directory), ":", SearchPath(environment)));
    for (const auto& [name, value] : engine_variables_) {
      context.add_environment(absl::StrCat(name, "=", value));
    }
  }
  context.add_environment(absl::StrCat(kHookVariable, "=1"));
}

}  // namespace allstop::agent
