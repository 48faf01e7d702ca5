#include "tests/sim/keeper.h"

#include "common/model/outcome.h"
#include "tests/sim/agent.h"
#include "tests/sim/world.h"

namespace allstop::sim {
namespace {

std::shared_ptr<PartDirectory> DirectoryOf(Machine& machine, const std::string& job) {
  std::shared_ptr<PartDirectory>& directory = machine.directories[job];
  if (directory == nullptr) directory = std::make_shared<PartDirectory>();
  return directory;
}

}  // namespace

Keeper::Keeper(World& world, Agent& agent, std::string job, const wire::KeeperSetup& setup)
    : Daemon(world.scheduler),
      world_(world),
      machine_(agent.machine()),
      agent_(&agent),
      job_(std::move(job)),
      setup_(setup),
      launched_(setup.has_command()),
      directory_(DirectoryOf(machine_, job_)),
      core_(machine_.Now().boot, setup_, launched_ ? wire::KeeperStatus() : directory_->status,
            /*most_helpers=*/8) {
  directory_->keeper = this;
  machine_.keepers.push_back(this);
  if (launched_) {
    core_.OnPrepared({});
    DoTasks();
  } else {
    core_.TakeOver(absl::NotFoundError("no record"), /*leftovers_cgroup_exists=*/false);
    world.Trace(machine_.name, "a new keeper takes over ", job_);
    world.Count("keepers replaced");
  }
  Post([] {}, world.random.Millis(0, 5));
}

void Keeper::Send(Agent& agent, wire::KeeperOrder order) {
  agent_ = &agent;
  unread_.push_back(std::move(order));
  Post([] {});
}

void Keeper::Flush() {
  Reap();
  for (const wire::KeeperOrder& order : unread_) core_.OnOrder(order);
  answer_owed_ = answer_owed_ || !unread_.empty();
  unread_.clear();
  DoTasks();
  if (!core_.winding_up()) Publish();

  const agent::KeeperCore::Wish wish =
      core_.EndRound(machine_.Now().boot, /*on_disk=*/true, /*abandoned=*/directory_->deleted);
  if (wish.exit) return Kill();
  if (wish.power_off && !std::exchange(powering_off_, true)) {
    world_.oracle.OnOwnPowerOff(machine_, *wish.power_off, "power-offs by a keeper");
    world_.cloud.PowerOff(machine_, *wish.power_off);
  }
  WakeAt(machine_.TrueTime(wish.wake_at));
}

void Keeper::OnDeath() {
  world_.Trace(machine_.name, "the keeper of ", job_, " ends");
  std::erase(machine_.keepers, this);
  if (launched_ && !directory_->status.receipt().has_exit_code()) {
    world_.oracle.OnExitStatusLost(machine_, job_);
  }
  agent_->Post([this, agent = agent_] { agent->OnHangUp(*this); });
}

void Keeper::Reap() {
  const int pid = core_.status().leader_pid();
  if (pid == 0) {
    if (machine_.Population(setup_.cgroup()) == 0) core_.OnCommandEnded(std::nullopt);
  } else if (const Process& leader = machine_.processes[pid - 1]; !leader.alive) {
    core_.OnCommandEnded(launched_ ? std::optional(leader.exit_code) : std::nullopt);
  }
}

void Keeper::Publish() {
  const wire::KeeperStatus& status = core_.status();
  // The status without its lease, which changes all the time.
  std::string essence = status.receipt().SerializeAsString();
  absl::StrAppend(&essence, status.outcome(), status.kill_at().SerializeAsString());
  const bool changed = essence != published_;
  published_ = std::move(essence);
  if (std::exchange(answer_owed_, false) || changed) {
    agent_->Post([this, agent = agent_, status] { agent->OnStatus(*this, status); });
  }
  if (changed && world_.now() >= machine_.disk.failing_until) directory_->status = status;
}

void Keeper::DoTasks() {
  core_.BeginRound(machine_.Now(), /*on_disk=*/true);
  while (const std::optional<agent::KeeperTask> task = core_.NextTask(machine_.Now().boot)) {
    if (const auto* on_processes = std::get_if<agent::ProcessTask>(&*task)) Do(*on_processes);
    if (std::holds_alternative<agent::StartCommand>(*task)) {
      const int pid = machine_.Spawn(job_, setup_.cgroup()).pid;
      core_.OnStarted(machine_.Now(), pid, /*leader_start_ticks=*/1);
    }
  }
  if (const absl::Status held = core_.CheckInvariants(); !held.ok()) {
    world_.Fail("invariant of the keeper of ", job_, ": ", held.message());
  }
}

void Keeper::Do(const agent::ProcessTask& task) {
  using Action = agent::ProcessTask::Action;
  const int population = machine_.Population(setup_.cgroup());
  if (task.action == Action::kSignal) machine_.Signal(setup_.cgroup());
  if (task.action == Action::kKill || task.action == Action::kListAndKill) {
    machine_.Kill(setup_.cgroup());
  }
  core_.OnProcessTaskDone(task, {.resident_bytes = population * 4096,
                                 .count = population,
                                 .evidence = {.has_cgroup = true,
                                              .cgroup_populated = population > 0,
                                              .subreaper = agent::ProcessEvidence::Subreaper::kLost,
                                              .has_escapees = false,
                                              .escapee_cgroups_removed = true,
                                              .cgroup_still_empty = true}});
}

}  // namespace allstop::sim
