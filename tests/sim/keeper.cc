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
      cgroup_(setup.cgroup()),
      launched_(setup.has_command()),
      directory_(DirectoryOf(machine_, job_)),
      core_(setup.stop_policy(), launched_ ? wire::KeeperStatus() : directory_->status, {this}) {
  directory_->keeper = this;
  machine_.keepers.push_back(this);
  core_.OnOrder(setup.order());
  if (launched_) {
    core_.OnStarted(machine_.Now(), machine_.Spawn(job_, cgroup_).pid, /*leader_start_ticks=*/1);
  } else {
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
  const agent::KeeperCore::Wish wish = core_.Advance(machine_.Now());
  Publish();

  if (wish.may_exit || (wish.power_off && directory_->deleted)) return Daemon::Kill();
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
    if (machine_.Population(cgroup_) == 0) core_.OnCommandEnded(std::nullopt);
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

void Keeper::Signal(const v1::StopPolicy& /*policy*/, v1::Receipt& receipt) {
  receipt.set_signalled_count(machine_.Population(cgroup_));
  machine_.Signal(cgroup_);
}

void Keeper::Kill(v1::Receipt& receipt) {
  if (!receipt.has_kill_time()) receipt.set_killed_count(machine_.Population(cgroup_));
  machine_.Kill(cgroup_);
}

bool Keeper::Check(bool /*earlier_gone*/, v1::Receipt& receipt) {
  const bool gone = machine_.Population(cgroup_) == 0;
  AddCheck(receipt, "processes", gone ? v1::Check::GONE : v1::Check::ALIVE, "");
  return gone;
}

void Keeper::NameSurvivors(v1::Receipt& receipt) {
  receipt.set_survivor_count(machine_.Population(cgroup_));
}

}  // namespace allstop::sim
