#include "agent/keeper/driver/keeper.h"

#include <sys/prctl.h>

#include <algorithm>
#include <csignal>
#include <memory>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "agent/keeper/driver/unclaimed_resources.h"
#include "common/model/outcome.h"
#include "common/model/resources.h"
#include "common/os/background.h"
#include "common/os/files.h"
#include "common/os/log.h"
#include "common/os/proc.h"
#include "common/os/process.h"
#include "common/os/system.h"
#include "common/part/far_side.h"
#include "common/part/files.h"
#include "common/part/job_socket.h"
#include "common/part/process_ids.h"

namespace allstop::agent {
namespace {

using Awaited = StartGate::Awaited;

constexpr absl::Duration kStandaloneCensus = absl::Seconds(3);

// Each run has three descriptors, and the kill of the processes must find some left.
size_t MostHelpers() { return DescriptorLimit() / 8; }

// To move a process between cgroups, the kernel first waits some 10 ms for an RCU grace period,
// unless it has just done so. A move that changes nothing lets that pass while the reaper starts.
void BeginMoveToCgroup() {
  std::ignore = StartThread([] {
    if (const absl::StatusOr<Cgroup> own = Cgroup::Own(); own.ok())
      own->Add(getpid()).IgnoreError();
  });
}

template <typename Record>
absl::StatusOr<Record> ReadRecord(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  Record record;
  if (!record.ParseFromString(bytes)) return absl::DataLossError(path + " is damaged");
  return record;
}

wire::KeeperStatus EarlierStatus(const wire::KeeperSetup& setup) {
  if (setup.has_command()) return {};
  return ReadRecord<wire::KeeperStatus>(KeeperStatusPath(setup.directory()))
      .value_or(wire::KeeperStatus());
}

}  // namespace

Keeper::Keeper(EventLoop& loop, const wire::KeeperSetup& setup, Fd agent, Fd directory_lock)
    : Keeper(loop, setup, EarlierStatus(setup), std::move(agent), std::move(directory_lock)) {}

Keeper::Keeper(EventLoop& loop, wire::KeeperSetup setup, const wire::KeeperStatus& earlier,
               Fd agent, Fd directory_lock)
    : loop_(loop),
      setup_(std::move(setup)),
      writer_(loop),
      abandonment_(loop, writer_, setup_.directory(), std::move(directory_lock)),
      processes_(setup_.cgroup(), MarkOf(setup_.runtime_directory())),
      helpers_(loop, setup_, processes_),
      core_(BootNow(), setup_, earlier, MostHelpers()),
      agent_(loop, std::move(agent), setup_.directory()),
      job_socket_(loop, setup_, core_, processes_, helpers_, writer_),
      power_(loop, setup_),
      pulse_(loop, setup_.watchdog_directory(), "part-" + setup_.job_id()) {
  ALLSTOP_CHECK(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
  // Every round reaps, so SIGCHLD only has to wake the loop. SIGTERM may come from the job as well
  // as from a shutdown, so the keeper stays until the job is gone.
  signals_watch_ = loop_.OnSignals({SIGCHLD, SIGTERM, SIGIO}, [this](int signal) {
    if (signal == SIGTERM) core_.OnExitRequest();
    if (signal == SIGIO) job_socket_.guard().OnRemoval();
  });
  loop_.BeforeSleep([this] { RunRound(); });
  if (!IsFollowed(*KindWithShim("podman"), setup_.no_follow())) {
    processes_.exempt.HandOverContainers();
  }

  const absl::Status opened = Annotate(job_socket_.Open(), "the part's keeper cannot be called");
  if (!opened.ok()) LogWarning(opened.message());
  if (core_.verified()) return;
  if (!setup_.rebooted()) {
    for (const auto& tracked : UnclaimedResources(setup_.has_command() && !setup_.has_adoptee())) {
      core_.AddUnclaimed(tracked);
      has_unclaimed_ = true;
    }
  }
  if (has_unclaimed_) helpers_.HoldGpuWatcher();
  if (!setup_.has_command()) {
    TakeOver(earlier);
    return;
  }
  const bool needs_socket = core_.awaited() == Awaited::kReaper || setup_.only_remote_commands();
  const absl::Status status = needs_socket && !opened.ok() ? opened : Prepare();
  if (!status.ok()) core_.OnCommandEnded(kOwnFailure, MessageOf(status));
}

absl::Status Keeper::Prepare() {
  // The job may use up its user's threads, so the one that the keeper needs is started before it.
  if (!writer_.Start()) return Refused("the part's keeper cannot start a thread");
  if (!setup_.has_caller()) return PrepareLaunch();
  if (!setup_.cgroup().empty() && !setup_.has_adoptee()) BeginMoveToCgroup();
  wire::TrackedResources job;
  *job.mutable_account() = setup_.caller().account();
  job.set_confined(setup_.caller().confined());
  job.set_caller_cgroups(setup_.caller().cgroups());
  // An adopted process's hooks run where it does. `allstop exec` tells its directory later.
  const pid_t adoptee = setup_.adoptee().pid();
  *job.mutable_exec_context() = MakeExecContext({}, ReadProcLink(adoptee, "cwd"));
  if (setup_.has_adoptee() && !job.confined()) {
    job.mutable_exec_context()->set_mount_namespace(helpers_.mount_namespaces().Pin(adoptee));
  }
  core_.OnPrepared(std::move(job));
  if (setup_.only_remote_commands()) core_.OnStarted(Now(), 0, 0);
  return setup_.has_adoptee() ? Adopt() : absl::OkStatus();
}

absl::Status Keeper::PrepareLaunch() {
  processes_.tree.AnnounceLaunch();
  const bool started = StartThread([this] {
    loop_.Post([this, plan = std::make_shared<absl::StatusOr<LaunchPlan>>(PlanLaunch(setup_))] {
      if (core_.awaited() == Awaited::kPlan) OnPlanned(std::move(*plan));
    });
  });
  return started ? absl::OkStatus() : Refused("the part's keeper cannot start a thread");
}

void Keeper::OnPlanned(absl::StatusOr<LaunchPlan> plan) {
  if (!plan.ok()) return core_.OnCommandEnded(kOwnFailure, MessageOf(plan.status()));
  plan_ = *std::move(plan);
  core_.OnPrepared(DescribeJob(plan_->options));
  Environment& environment = *plan_->options.environment;
  const absl::StatusOr<Environment> additions = job_socket_.InstallShims(environment, plan_->shims);
  if (!additions.ok()) return core_.OnCommandEnded(kOwnFailure, MessageOf(additions.status()));
  for (const auto& [name, value] : *additions) environment[name] = value;
}

absl::Status Keeper::Adopt() {
  ProcessTree& tree = processes_.tree;
  RETURN_IF_ERROR(tree.Adopt(FromProto(setup_.adoptee())));
  InstallShimsForHooks();
  core_.OnStarted(Now(), tree.leader().pid, tree.leader().start_ticks);
  WatchLeader();
  return absl::OkStatus();
}

void Keeper::TakeOver(const wire::KeeperStatus& earlier) {
  ProcessTree& tree = processes_.tree;
  if (!core_.status().only_remote_commands()) tree.TakeOver(core_.status(), setup_.rebooted());
  processes_.stopper.TakeOver(core_.status());
  processes_.signaller.TakeOver(core_.status());
  if (!setup_.rebooted()) {
    processes_.remote.TakeOver(earlier,
                               setup_.has_remote_commands() && earlier.ByteSizeLong() == 0);
  }
  core_.OnRemoteCommands(processes_.remote.size());
  // Listed before the leftovers are left out, since they too may keep a mount namespace alive.
  std::vector<pid_t> pids = processes_.Pids();
  const auto stored = ReadRecord<wire::TrackedResources>(TrackedResourcesPath(setup_.directory()));
  if (stored.ok()) NoteTraits(*stored);
  core_.TakeOver(stored, processes_.leftovers.TakeOver());
  // An agent may have a mount namespace of its own, and the machine's outlasts every job.
  pids.insert(pids.end(), {tree.subreaper().pid, 1});
  for (const pid_t pid : pids) {
    helpers_.mount_namespaces().Pin(pid);
    helpers_.mount_namespaces().KeepOnly(core_.NeededMountNamespaces());
  }
  if (setup_.rebooted() || core_.status().receipt().adopted()) InstallShimsForHooks();
  if (setup_.rebooted()) return;
  RestoreShims();
  // Reapers report to each new keeper.
  if (tree.has_reaper() || core_.status().only_remote_commands()) return;
  for (LogWriter& log : OpenLogs(setup_).value_or(std::vector<LogWriter>())) {
    writer_.Copy(std::move(log));
  }
  if (tree.leader().pid != 0) WatchLeader();
}

// For a part whose command never had any, or has lost them with /run. Such a part has to be ended
// whether or not they can be made.
void Keeper::InstallShimsForHooks() {
  const Environment environment = EnvironmentOf(core_.job().exec_context());
  hooks_lack_shims_ = !job_socket_.InstallShims(environment, ShimsFor(environment)).ok();
}

// For shims that were removed while the part had no keeper.
void Keeper::RestoreShims() {
  const wire::KeeperStatus& status = core_.status();
  const bool had_shims = status.receipt().has_start_time() && !status.receipt().adopted() &&
                         !status.only_remote_commands() && core_.job().has_exec_context() &&
                         !core_.job().confined();
  if (!had_shims || !job_socket_.guard().ShimPath().empty()) return;
  InstallShimsForHooks();
  if (!job_socket_.guard().ShimPath().empty() && !processes_.Pids().empty()) core_.OnShimsLost();
}

// Some resources have processes in the part's own tree.
void Keeper::NoteTraits(const wire::TrackedResources& record) {
  for (const wire::TrackedResource& tracked : record.tracked()) {
    const ResourceTraits traits = TraitsOf(tracked.resource());
    if (traits.supervisor != nullptr) processes_.stopper.SpareAllNamed(traits.supervisor);
    if (traits.starts_shared_services) processes_.exempt.ExpectSharedServices();
  }
}

// For a leader that is not this process's child.
void Keeper::WatchLeader() {
  leader_ = OpenProcess(processes_.tree.leader());
  if (HasExited(leader_)) return core_.OnCommandEnded(std::nullopt);
  leader_watch_ = loop_.WhenReadable(leader_.get(), [this] {
    leader_watch_ = {};
    core_.OnCommandEnded(std::nullopt);
  });
}

void Keeper::WatchCgroup() {
  if (cgroup_events_.valid() || setup_.cgroup().empty()) return;
  absl::StatusOr<Fd> events = Cgroup(setup_.cgroup()).OpenEvents();
  if (!events.ok()) return;
  cgroup_events_ = *std::move(events);
  cgroup_watch_ = loop_.WhenChanged(cgroup_events_.get(), [] {});  // The round looks.
}

void Keeper::RunRound() {
  Observe();
  core_.BeginRound(Now(), writer_.saved());
  while (std::optional<KeeperTask> task = core_.NextTask(BootNow())) {
    std::visit([this](auto& one) { Do(std::move(one)); }, *task);
  }
  if (core_.awaited() != Awaited::kRecord) plan_.reset();
  signalled_.Set(core_.follows_signal() ? processes_.signaller.Awaited() : std::set<ProcessId>());
  helpers_.mount_namespaces().KeepOnly(core_.NeededMountNamespaces());
  if (core_.verified()) helpers_.ReleaseGpuWatcher();
  if (!core_.winding_up()) {
    Publish();
    job_socket_.Answer(writer_.saved());
  }

  const std::optional<bool> abandoned =
      core_.asks_if_abandoned() ? abandonment_.IsAbandoned(agent_.connected()) : false;
  const KeeperCore::Wish wish = core_.EndRound(BootNow(), writer_.saved(), abandoned);
  power_.Set(wish.power_off, core_.lease());
  if (wish.exit) return Leave();
  pulse_.Beat(core_.lease());
  const BootTime census_at = setup_.standalone() ? BootNow() + kStandaloneCensus : kNever;
  timer_ =
      loop_.At(std::min(wish.wake_at, census_at), [this] { census_due_ = setup_.standalone(); });
}

// In this order, an exit that came before a cancel counts as the command's own, and a keeper that
// was paused sees its renewals before it looks at the clock.
void Keeper::Observe() {
  ProcessTree& tree = processes_.tree;
  writer_.Start();
  if (const std::optional<Child>& program = power_.running()) processes_.exempt.Add(program->id());
  if (const std::optional<ProcessTree::LeaderExit> exit = tree.Reap()) {
    if (exit->start_error.ok() || tree.LaunchDirectory()) {
      core_.OnCommandEnded(exit->code, MessageOf(exit->start_error));
    } else {
      core_.OnCommandNeverRan(exit->code, MessageOf(exit->start_error));
    }
  }
  // Without a leader to watch, the command has ended when everything has.
  if (!setup_.has_command() && !core_.status().only_remote_commands() && tree.leader().pid == 0 &&
      tree.Pids().empty()) {
    core_.OnCommandEnded(std::nullopt);
  }
  if (const auto directory = tree.LaunchDirectory();
      directory && *directory != core_.job().exec_context().directory()) {
    wire::ExecContext context = core_.job().exec_context();
    context.set_directory(*directory);
    core_.OnExecContext(context);
  }
  job_socket_.Read();
  if (const v1::Receipt& receipt = core_.status().receipt(); oom_ && receipt.has_exit_code()) {
    if (oom_->Explains(tree.cgroup(), receipt.exit_code())) core_.OnOutOfMemory();
    oom_.reset();
  } else if (oom_) {
    oom_->Sample(tree.cgroup());
  }
  while (const std::optional<wire::KeeperOrder> order = agent_.Read()) core_.OnOrder(*order);
  job_socket_.guard().Tend();
  helpers_.Collect(core_);
  WatchCgroup();
}

void Keeper::Do(StartCommand /*task*/) {
  ProcessTree& tree = processes_.tree;
  for (LogWriter& log : plan_->logs) writer_.Copy(std::move(log));
  if (const absl::Status status = tree.Launch(std::move(plan_->options)); status.ok()) {
    core_.OnStarted(Now(), tree.leader().pid, tree.leader().start_ticks);
  } else {
    core_.OnCommandNeverRan(kOwnFailure, MessageOf(status));
  }
  WatchCgroup();
}

void Keeper::Do(ProcessTask task) {
  core_.OnProcessTaskDone(task, processes_.Do(task, core_.signal_policy()));
}

void Keeper::Do(const NotifyProcesses& task) {
  core_.OnNotified(PartSignaller::Notify(processes_.Trees(), task.signal));
}

void Keeper::Do(StartHelper task) {
  const bool runs_hooks = task.runs_hooks;
  helpers_.Start(std::move(task));
  if (runs_hooks && std::exchange(hooks_lack_shims_, false)) core_.OnShimsLost();
}

void Keeper::Do(EndHelper task) { helpers_.End(task.run); }

void Keeper::Do(const SaveResources& task) {
  NoteTraits(task.record);
  // Unlike processes, a container or a step may outlast a reboot.
  writer_.Save(TrackedResourcesPath(setup_.directory()), task.record.SerializeAsString(),
               task.record.tracked().empty() ? Durability::kUntilReboot : Durability::kSynced);
}

void Keeper::Publish() {
  const bool asked = agent_.TakeAnswerOwed();
  const bool heartbeat = std::exchange(census_due_, false) || asked;
  if (heartbeat && has_unclaimed_ && !core_.ending()) helpers_.pids().Sample();

  wire::KeeperStatus status = core_.status();
  *status.mutable_escapees() = published_.escapees();
  status.set_boot_id(setup_.boot_id());
  status.set_runtime_directory(setup_.runtime_directory());
  *status.mutable_stop_policy() = setup_.stop_policy();
  const bool census = heartbeat && !core_.verified() && !core_.processes_gone();
  processes_.tree.NoteForSuccessor(census, status);
  processes_.remote.NoteForSuccessor(census, status);
  processes_.stopper.NoteForSuccessor(status);
  processes_.signaller.NoteForSuccessor(status);
  *published_.mutable_lease() = *status.mutable_lease();  // A renewal is no reason to write.
  const bool changed = !Same(status, published_);
  if (changed && core_.verified()) writer_.FlushLogs();
  if (changed || heartbeat) {
    wire::KeeperStatus told = core_.status();
    if (status.has_subreaper()) *told.mutable_subreaper() = status.subreaper();
    for (const wire::KeeperStatus& command : status.remote_commands()) {
      wire::KeeperStatus& place = *told.add_remote_commands();
      place.set_cgroup(command.cgroup());
      *place.mutable_subreaper() = command.subreaper();
    }
    agent_.Send(told);
  }
  if (!changed) return;
  published_ = status;
  if (!core_.status().has_lease()) status.clear_lease();
  // What the job runs on other nodes outlasts a reboot of this one.
  writer_.Save(KeeperStatusPath(setup_.directory()), status.SerializeAsString(),
               status.ssh_nodes().empty() ? Durability::kUntilReboot : Durability::kSynced);
}

void Keeper::Leave() {
  if (core_.processes_gone()) {
    processes_.tree.DismissReaper();
    processes_.remote.DismissReapers();
  }
  if (setup_.standalone() && setup_.only_remote_commands()) {
    writer_.Run(
        [path = setup_.runtime_directory() + kLastProgressSuffix,
         bytes = core_.Progress().SerializeAsString()] {
          return ReplaceFile(path, bytes, 0600, Durability::kUntilReboot);
        },
        [](const absl::Status&) {});
  }
  if (core_.dismissed()) {
    // The record has the job's environment, which may hold secrets.
    writer_.Run([path = TrackedResourcesPath(setup_.directory())] { return unlink(path.c_str()); },
                [](int) {});
  }
  job_socket_.guard().Remove();
  pulse_.End();
  writer_.Drain();
  loop_.Stop();
}

}  // namespace allstop::agent
