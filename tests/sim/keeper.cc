#include "tests/sim/keeper.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "common/model/outcome.h"
#include "tests/sim/agent.h"
#include "tests/sim/works.h"
#include "tests/sim/world.h"

namespace allstop::sim {
namespace {

// Those of shims follow.
constexpr agent::ConnectionId kReaperConnection = 0;
constexpr size_t kMostHelpers = 8;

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
      directory_(DirectoryOf(machine_, job_)),
      core_(machine_.Now().boot, setup_,
            setup.has_command() ? wire::KeeperStatus() : directory_->status, kMostHelpers),
      told_to_stop_(setup.order().has_stop()),
      last_connection_(kReaperConnection) {
  directory_->keeper = this;
  machine_.keepers.push_back(this);
  if (world.plan.has_gpus && !setup.rebooted() && !core_.verified()) {
    wire::TrackedResource gpus;
    gpus.mutable_resource()->mutable_gpu_claim()->add_ids("all");
    core_.AddUnclaimed(gpus);
  }
  if (setup.has_command()) {
    if (!setup.only_remote_commands()) world.oracle.OnLaunch(machine_, job_);
    wire::TrackedResources account;
    account.mutable_account();
    core_.OnPrepared(account);
    if (setup.has_adoptee()) Do(agent::StartCommand());
    if (setup.only_remote_commands()) {
      world.Count(world.JobNamed(job_).programs.contains(machine_.name)
                      ? "parts for ssh after a node's own"
                      : "parts through ssh");
      core_.OnStarted(machine_.Now(), 0, 0);
    }
    DoTasks();
  } else {
    world.Trace(machine_.name, "a new keeper takes over ", job_);
    world.Count("keepers replaced");
    has_reaper_ = core_.status().has_reaper();
    if (!setup.rebooted()) TakeOverRemoteCommands();
    if (!core_.verified()) core_.TakeOver(directory_->resources, agent::Leftovers::Group::kUnused);
  }
  Post([] {}, world.random.Millis(0, 5));
}

void Keeper::TakeOverRemoteCommands() {
  for (const wire::KeeperStatus& command : directory_->status.remote_commands()) {
    if (command.leader_pid() == 0) remote_lost_ = true;
    if (command.leader_pid() != 0) remote_.push_back(&machine_.processes[command.leader_pid() - 1]);
  }
  if (setup_.has_remote_commands() && directory_->status.ByteSizeLong() == 0) remote_lost_ = true;
  if (remote_lost_) machine_.lost_resource_records.insert(job_);
  core_.OnRemoteCommands(remote_.size() + (remote_lost_ ? 1 : 0));
}

void Keeper::Send(Agent& agent, wire::KeeperOrder order) {
  agent_ = &agent;
  unread_.push_back(std::move(order));
  Post([] {});
}

void Keeper::Attach(const wire::Attachment& attachment, Answer answer) {
  shims_[++last_connection_] = std::move(answer);
  Post([this, attachment, connection = last_connection_] {
    wire::JobSocketRequest request;
    *request.mutable_attach() = attachment;
    const absl::Status accepted = core_.OnAttachment({}, *request.mutable_attach());
    accepted.ok() ? core_.Defer(connection, request)
                  : shims_.extract(connection).mapped()(accepted);
  });
}

void Keeper::Join(int ssh, const Task& too_late) {
  Post([this, ssh, too_late] {
    if (!core_.CheckRemoteSender({}).ok()) return;
    if (core_.ending()) return too_late();
    Process& command = machine_.ForkRemote(job_, ssh);
    remote_.push_back(&command);
    core_.OnRemoteCommands(remote_.size());
    shims_[++last_connection_] = [this, ssh, too_late, &command](const absl::Status& answer) {
      if (!answer.ok() || !command.runs()) {
        machine_.Exit(command, kOwnFailure);
        return too_late();
      }
      world_.oracle.OnRemoteStart(machine_, job_, told_to_stop_);
      machine_.StartRemote(command, ssh, directory_);
    };
    wire::JobSocketRequest request;
    request.mutable_reaper()->set_remote(true);
    core_.Defer(last_connection_, request);
  });
}

void Keeper::Flush() {
  Observe();
  DoTasks();
  if (!core_.winding_up()) {
    Publish();
    SendReplies();
  }
  const agent::KeeperCore::Wish wish =
      core_.EndRound(machine_.Now().boot, saved(), /*abandoned=*/directory_->deleted);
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
  world_.oracle.OnKeeperDeath(machine_, job_, directory_->status.receipt().has_exit_code());
  if (unsaved_resources_ && !unsaved_resources_->tracked().empty()) {
    machine_.lost_resource_records.insert(job_);
  }
  for (const auto& [connection, answer] : std::exchange(shims_, {})) {
    answer(absl::UnavailableError("the keeper has hung up"));
  }
  agent_->Post([this, agent = agent_] { agent->OnHangUp(*this); });
}

void Keeper::Observe() {
  const int pid = core_.status().leader_pid();
  const bool has_own = !core_.status().only_remote_commands();
  if (!core_.ending()) std::erase_if(remote_, [](const Process* one) { return !one->alive; });
  core_.OnRemoteCommands(remote_.size() + (remote_lost_ ? 1 : 0));
  if (pid == 0) {
    if (has_own && !setup_.has_command() &&
        machine_.Population(setup_.cgroup(), Reach::kTree) == 0) {
      core_.OnCommandEnded(std::nullopt);
    }
  } else if (const Process& leader = machine_.processes[pid - 1]; !leader.alive && !has_reaper_) {
    const bool is_parent = setup_.has_command() && !setup_.has_adoptee();
    core_.OnCommandEnded(is_parent ? std::optional(leader.exit_code) : std::nullopt);
  }
  if (has_own && directory_->exec) ServeReaper(*directory_->exec);
  for (const wire::KeeperOrder& order : std::exchange(unread_, {})) {
    core_.OnOrder(order);
    told_to_stop_ = told_to_stop_ || order.has_stop();
    answer_owed_ = true;
  }
}

// A reaper sends its report at each change, and to each new keeper.
void Keeper::ServeReaper(Exec& exec) {
  if (!exec.has_reaper) return exec.caller_gone ? core_.OnExecLeft() : void();
  if (!has_reaper_) {
    if (core_.awaited() != agent::StartGate::Awaited::kReaper || core_.ending()) {
      return OnReaperAnswered(exec, Refused("the part has been ended"));
    }
    has_reaper_ = true;
    exec.leader = &machine_.Fork(job_, setup_.cgroup());
    core_.OnStarted(machine_.Now(), exec.leader->pid, /*leader_start_ticks=*/1);
  }
  wire::JobSocketRequest request;
  wire::ReaperReport& report = *request.mutable_reaper();
  report.set_caller_gone(exec.caller_gone);
  if (!exec.leader->alive) report.set_exit_code(exec.leader->exit_code);
  if (reaper_report_ && Same(*reaper_report_, report)) return;
  reaper_report_ = report;
  core_.OnReaperReport(machine_.Now(), report);
  core_.Defer(kReaperConnection, request);
}

// The first answer says whether the command starts.
void Keeper::OnReaperAnswered(Exec& exec, const absl::Status& answer) {
  if (std::exchange(exec.answered, true) || exec.leader == nullptr) return;
  if (!answer.ok() || exec.caller_gone) return machine_.Exit(*exec.leader, kOwnFailure);
  if (!exec.leader->runs()) return;
  world_.oracle.OnStart(machine_, job_, told_to_stop_);
  machine_.Start(*exec.leader, directory_);
}

void Keeper::DoTasks() {
  core_.BeginRound(machine_.Now(), saved());
  while (const std::optional<agent::KeeperTask> task = core_.NextTask(machine_.Now().boot)) {
    std::visit([this](const auto& one) { Do(one); }, *task);
  }
  if (const absl::Status held = core_.CheckInvariants(); !held.ok()) {
    world_.Fail("invariant: in the keeper of ", job_, " on ", machine_.name, ", ", held.message());
  }
}

// A tree that is adopted counts as the job's from now on, so to the model it starts here too.
void Keeper::Do(agent::StartCommand /*task*/) {
  world_.oracle.OnStart(machine_, job_, told_to_stop_);
  Process& leader = machine_.Fork(job_, setup_.cgroup());
  machine_.Start(leader, directory_);
  core_.OnStarted(machine_.Now(), leader.pid, /*leader_start_ticks=*/1);
}

void Keeper::Do(const agent::ProcessTask& task) {
  using Action = agent::ProcessTask::Action;
  agent::ProcessReport report;
  if (task.tree == agent::ProcessTask::Tree::kLeftovers) {
    // No helper of the model leaves a process behind.
    report.evidence = {.subreaper = agent::ProcessEvidence::Subreaper::kChildless,
                       .has_escapees = false,
                       .escapee_cgroups_removed = true};
    return core_.OnProcessTaskDone(task, report);
  }
  std::vector<std::string> cgroups = {setup_.cgroup()};
  for (const Process* command : remote_) cgroups.push_back(command->cgroup);
  if (task.action == Action::kLook) report.evidence = Look();
  for (const std::string& cgroup : cgroups) {
    report.count += machine_.Population(cgroup, Reach::kTree);
    if (task.action == Action::kSignal) machine_.Signal(cgroup);
    if (task.action == Action::kKill || task.action == Action::kListAndKill) {
      machine_.Kill(cgroup, Reach::kTree);
    }
  }
  report.resident_bytes = report.count * 4096;
  core_.OnProcessTaskDone(task, report);
}

// Every question has its answer, and the core has to know which of them it needs.
agent::ProcessEvidence Keeper::Look() const {
  using Subreaper = agent::ProcessEvidence::Subreaper;
  const int remote = std::ranges::count_if(remote_, &Process::alive);
  const int members = remote + machine_.Population(setup_.cgroup(), Reach::kCgroup);
  const int all = remote + machine_.Population(setup_.cgroup(), Reach::kTree);
  const bool has_subreaper = has_reaper_ || (setup_.has_command() && !setup_.has_caller());
  const Subreaper subreaper = all > 0 ? Subreaper::kHasChildren : Subreaper::kChildless;
  return {.has_cgroup = all > 0 || !remote_lost_,
          .begun = true,
          .keeper_replaced = !setup_.has_command(),
          .cgroup_populated = members > 0,
          .subreaper = has_subreaper ? subreaper : Subreaper::kLost,
          .has_escapees = all > members,
          .escapee_cgroups_removed = true,
          .cgroup_still_empty = members == 0};
}

// A helper acts at one moment and is heard at a later one, by when its answer may be out of date.
void Keeper::Do(const agent::StartHelper& task) {
  runs_.insert(task.run);
  world_.scheduler.After(world_.random.Millis(1, 15), [this, task] {
    if (!alive() || !runs_.contains(task.run)) return;
    const auto answer = RunHelper(world_, machine_, task.request);
    Post(
        [this, run = task.run, answer] {
          if (runs_.erase(run) > 0) core_.OnHelperAnswer(machine_.Now(), run, answer);
        },
        world_.random.Millis(1, 15));
  });
}

void Keeper::Do(const agent::SaveResources& task) {
  unsaved_resources_ = task.record;
  Save();
}

void Keeper::Publish() {
  const wire::KeeperStatus& status = core_.status();
  // The status without its lease, which changes all the time.
  std::string essence = status.receipt().SerializeAsString();
  absl::StrAppend(&essence, status.outcome(), status.kill_at().SerializeAsString(),
                  status.ssh_nodes_size(), status.reached_strays(), status.passed_strays());
  for (const Process* command : remote_) absl::StrAppend(&essence, " ", command->pid);
  const bool changed = essence != published_;
  published_ = std::move(essence);
  if (std::exchange(answer_owed_, false) || changed) {
    agent_->Post([this, agent = agent_, status] { agent->OnStatus(*this, status); });
  }
  if (!changed) return;
  unsaved_status_ = status;
  unsaved_status_->set_has_reaper(has_reaper_);
  for (const Process* command : remote_) {
    unsaved_status_->add_remote_commands()->set_leader_pid(command->pid);
  }
  if (remote_lost_) unsaved_status_->add_remote_commands();
  unsaved_status_->set_boot_id(machine_.boot_id());
  unsaved_status_->set_cgroup(setup_.cgroup());
  *unsaved_status_->mutable_stop_policy() = setup_.stop_policy();
  Save();
}

// What cannot be written is tried again, and is lost if the keeper dies first.
void Keeper::Save() {
  if (std::exchange(saving_, true)) return;
  const Disk& disk = machine_.disk;
  const Time ready = std::max({world_.now(), disk.failing_until, disk.slow_until});
  Post(
      [this] {
        saving_ = false;
        if (world_.now() < machine_.disk.failing_until) return Save();
        if (unsaved_status_) directory_->status = *std::exchange(unsaved_status_, std::nullopt);
        if (unsaved_resources_) {
          directory_->resources = *std::exchange(unsaved_resources_, std::nullopt);
        }
      },
      ready - world_.now() + world_.random.Millis(0, 3));
}

void Keeper::SendReplies() {
  for (const agent::Reply& reply : core_.TakeReplies(machine_.Now().boot, saved())) {
    if (!reply.answer) continue;
    if (reply.connection == kReaperConnection) {
      OnReaperAnswered(*directory_->exec, *reply.answer);
    } else {
      shims_.extract(reply.connection).mapped()(*reply.answer);
    }
  }
}

}  // namespace allstop::sim
