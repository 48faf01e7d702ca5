#include "agent/keeper/driver/keeper.h"

#include <sys/prctl.h>

#include <csignal>

#include <algorithm>
#include <filesystem>
#include "agent/keeper/driver/launch.h"
#include "common/base/printable.h"
#include "common/model/outcome.h"
#include "common/model/resources.h"
#include "common/os/background.h"
#include "common/os/files.h"
#include "common/os/log.h"
#include "common/os/packet_socket.h"
#include "common/os/process.h"
#include "common/os/system.h"
#include "common/part/files.h"
#include "common/part/job_socket.h"
#include "common/part/process_ids.h"

namespace allstop::agent {
namespace {

// For a command's resources to be looked at and written down.
constexpr absl::Duration kLaunchPatience = absl::Seconds(40);
// How long a keeper without an agent stays with a part that is STUCK.
constexpr absl::Duration kStandalonePatience = absl::Hours(1);
constexpr absl::Duration kWindUpPatience = absl::Seconds(30);
constexpr absl::Duration kWindUpInterval = absl::Milliseconds(100);
constexpr absl::Duration kStandaloneCensus = absl::Seconds(3);

wire::KeeperStatus EarlierStatus(const wire::KeeperSetup& setup) {
  wire::KeeperStatus status;
  if (setup.has_command()) return status;
  if (!status.ParseFromString(ReadFile(KeeperStatusPath(setup.directory())).value_or(""))) {
    status.Clear();
  }
  if (!setup.rebooted()) return status;
  wire::KeeperStatus after_reboot;  // Pids and times mean nothing now.
  *after_reboot.mutable_receipt() = status.receipt();
  return after_reboot;
}

}  // namespace

Keeper::Keeper(EventLoop& loop, wire::KeeperSetup setup, Fd agent, Fd directory_lock)
    : loop_(loop),
      setup_(std::move(setup)),
      writer_(loop),
      abandonment_(loop, writer_, setup_.directory(), std::move(directory_lock)),
      tree_(setup_.cgroup(), strangers_),
      resources_(loop, setup_, tree_, strangers_, writer_),
      core_(setup_.stop_policy(), EarlierStatus(setup_), {&tree_, &resources_}),
      door_(loop, setup_, core_, tree_, resources_, writer_),
      power_(loop, setup_.stop_programs(), setup_.terminate_programs()) {
  ALLSTOP_CHECK(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
  // Advance reaps. SIGTERM may come from the job as well as from a shutdown, so it waits for the
  // job.
  signals_watch_ = loop_.OnSignals({SIGCHLD, SIGTERM, SIGIO}, [this](int signal) {
    if (signal == SIGTERM) asked_to_exit_ = true;
    if (signal == SIGIO) door_.guard().OnRemoval();
  });
  loop_.BeforeSleep([this] { Advance(); });

  Connect(std::move(agent));
  if (absl::StatusOr<Fd> listener = ListenForPackets(KeeperSocketPath(setup_.directory()));
      listener.ok()) {
    listener_ = *std::move(listener);
    listener_watch_ =
        loop_.WhenReadable(listener_.get(), [this] { Connect(AcceptConnection(listener_)); });
  } else {
    LogWarning("a restarted agent will not find this keeper: ", listener.status().message());
  }

  core_.OnOrder(setup_.order());
  door_.OnOrder(setup_.order());
  const absl::Status opened = Annotate(door_.Open(), "the part's keeper cannot be called");
  if (!opened.ok()) LogWarning(opened.message());
  if (!setup_.has_command()) {
    TakeOver();
  } else if (const absl::Status status = door_.awaits_reaper() && !opened.ok() ? opened : Prepare();
             !status.ok()) {
    core_.OnCommandEnded(kOwnFailure, Printable(status.message()));
  }
}

absl::Status Keeper::Prepare() {
  // Its kill must not depend on a thread that the job can have used up by then.
  if (!writer_.Start()) return Refused("the part's keeper cannot start a thread");
  launch_deadline_ = BootNow() + kLaunchPatience;
  if (!setup_.has_caller()) {
    tree_.AnnounceLaunch();
    planning_ = StartThread([this] {
      loop_.Post([this, plan = std::make_shared<absl::StatusOr<Plan>>(MakePlan())] {
        if (!std::exchange(planning_, false)) return;
        const absl::Status status = plan->ok() ? OnPlanned(std::move(**plan)) : plan->status();
        if (!status.ok()) core_.OnCommandEnded(kOwnFailure, Printable(status.message()));
      });
    });
    return planning_ ? absl::OkStatus() : Refused("the part's keeper cannot start a thread");
  }
  wire::TrackedResources job;
  *job.mutable_account() = setup_.caller().account();
  job.set_confined(setup_.caller().confined());
  // An adopted process's hooks run where it does. `allstop exec` tells its directory later.
  std::error_code ignored;
  *job.mutable_exec_context() =
      MakeExecContext({}, std::filesystem::read_symlink(
                              absl::StrCat("/proc/", setup_.adoptee().pid(), "/cwd"), ignored));
  if (setup_.has_adoptee() && !job.confined()) {
    resources_.Locate(*job.mutable_exec_context(), setup_.adoptee().pid());
  }
  resources_.SetJob(job);
  return setup_.has_adoptee() ? Adopt() : AddInitialHoldings();
}

absl::StatusOr<Keeper::Plan> Keeper::MakePlan() const {
  Plan plan;
  ASSIGN_OR_RETURN(plan.options, PlanLaunch(setup_.command()));
  plan.shims = ShimsFor(*plan.options.environment);
  ASSIGN_OR_RETURN(plan.logs, OpenLogs());
  plan.options.descriptors = {-1};
  for (const LogWriter& log : plan.logs) {
    ASSIGN_OR_RETURN(plan.log_ends.emplace_back(), log.OpenForJob(plan.options.credentials));
    plan.options.descriptors.push_back(plan.log_ends.back().get());
  }
  return plan;
}

absl::Status Keeper::OnPlanned(Plan plan) {
  resources_.SetJob(DescribeJob(plan.options));
  Environment& environment = *plan.options.environment;
  for (auto& [name, value] : door_.Furnish(environment, plan.shims)) environment[name] = value;
  launch_ = std::move(plan);
  return AddInitialHoldings();
}

absl::Status Keeper::AddInitialHoldings() {
  for (const v1::Resource& resource : setup_.command().resources()) {
    if (resource.has_kubernetes_job()) continue;  // The head drives it.
    wire::TrackedResource& holding = *initial_holdings_.Add();
    *holding.mutable_resource() = resource;
    *holding.mutable_account() = resources_.job().account();
  }
  return resources_.Add(initial_holdings_, core_.receipt());
}

// The head has the command's resources as they were written. That a container's engine is on
// another machine is news, without which it would take a power-off for that container's end.
bool Keeper::AwaitsHead() const {
  return !door_.off_node_noted() &&
         std::ranges::any_of(initial_holdings_, [this](const wire::TrackedResource& holding) {
           return !IsOffNode(holding.resource()) && resources_.Reaches(holding);
         });
}

// A part that ends before its command has started leaves its resources alone.
void Keeper::AbandonStart() {
  if (!core_.ending()) return;
  planning_ = false;
  if (launch_ || door_.awaits_reaper()) resources_.Forgo();
  launch_.reset();
}

void Keeper::StartWhenRecorded() {
  AbandonStart();
  if (planning_ && BootNow() >= launch_deadline_) {
    planning_ = false;
    core_.OnCommandEnded(kOwnFailure, "the node's user database or disk does not answer");
  }
  if (!launch_) return;
  std::optional<absl::Status> status = resources_.Admitted(initial_holdings_);
  const bool recorded = initial_holdings_.empty() || (writer_.saved() && !AwaitsHead());
  if (!status || (status->ok() && !recorded)) {
    if (BootNow() < launch_deadline_) return;
    status = Refused("the part's resources could not be put on record");
  }
  if (status->ok()) status = Launch();
  if (!status->ok()) {
    resources_.Forgo();
    core_.OnCommandEnded(kOwnFailure, Printable(status->message()));
  }
  launch_.reset();
}

absl::Status Keeper::Launch() {
  for (LogWriter& log : launch_->logs) writer_.Copy(std::move(log));
  RETURN_IF_ERROR(tree_.Launch(std::move(launch_->options)));
  core_.OnStarted(Now(), tree_.leader().pid, tree_.leader().start_ticks);
  return absl::OkStatus();
}

absl::Status Keeper::Adopt() {
  RETURN_IF_ERROR(tree_.Adopt(FromProto(setup_.adoptee())));
  MakeShimsForHooks();
  core_.OnStarted(Now(), tree_.leader().pid, tree_.leader().start_ticks);
  core_.receipt().set_adopted(true);
  WatchLeader();
  return absl::OkStatus();
}

void Keeper::TakeOver() {
  if (core_.status().outcome() == v1::Part::VERIFIED) return;
  tree_.TakeOver(core_.status(), setup_.rebooted());
  resources_.Load(core_.status().has_kill_at(), core_.receipt());
  if (setup_.rebooted()) MakeShimsForHooks();
  if (tree_.has_reaper() || setup_.rebooted()) return;  // A reaper reports again.
  for (LogWriter& log : OpenLogs().value_or(std::vector<LogWriter>())) writer_.Copy(std::move(log));
  if (tree_.leader().pid != 0) WatchLeader();
}

// For a part whose command never had any, or has lost them with /run.
void Keeper::MakeShimsForHooks() {
  const Environment environment = EnvironmentOf(resources_.job().exec_context());
  door_.Furnish(environment, ShimsFor(environment));
}

// For a leader that is not this process's child.
void Keeper::WatchLeader() {
  leader_ = OpenProcess(tree_.leader());
  if (HasExited(leader_)) return core_.OnCommandEnded(std::nullopt);
  leader_watch_ = loop_.WhenReadable(leader_.get(), [this] {
    leader_watch_ = {};
    core_.OnCommandEnded(std::nullopt);
  });
}

absl::StatusOr<std::vector<LogWriter>> Keeper::OpenLogs() const {
  std::vector<LogWriter> logs;
  for (const auto stream : {v1::LogPosition::STDOUT, v1::LogPosition::STDERR}) {
    ASSIGN_OR_RETURN(LogWriter log,
                     LogWriter::Open(setup_.directory(), stream, setup_.log_limit_bytes(),
                                     LogBudget(DirectoryOf(DirectoryOf(setup_.directory())))));
    logs.push_back(std::move(log));
  }
  return logs;
}

void Keeper::WatchCgroup() {
  if (cgroup_events_.valid() || setup_.cgroup().empty()) return;
  absl::StatusOr<Fd> events = Cgroup(setup_.cgroup()).OpenEvents();
  if (!events.ok()) return;
  cgroup_events_ = *std::move(events);
  cgroup_watch_ = loop_.WhenChanged(cgroup_events_.get(), [] {});  // Advance checks.
}

void Keeper::Connect(Fd agent) {
  const absl::StatusOr<ucred> peer = PeerOf(agent);
  if (!peer.ok() || peer->uid != geteuid()) return;
  agent_watch_ = {};
  agent_ = std::move(agent);
  agent_watch_ = loop_.WhenReadable(agent_.get(), [] {});  // Advance reads.
  answer_owed_ = true;
}

void Keeper::ReadOrders() {
  wire::KeeperOrder order;
  while (agent_.valid()) {
    const Received received = ReceivePacket(agent_, order);
    if (received == Received::kNothing) return;
    if (received == Received::kClosed) {
      agent_watch_ = {};
      return agent_.Close();
    }
    core_.OnOrder(order);
    door_.OnOrder(order);
    answer_owed_ = true;
  }
}

void Keeper::Reap() {
  if (const std::optional<ProcessTree::LeaderExit> exit = tree_.Reap()) {
    if (!exit->start_error.ok() && !tree_.LaunchDirectory()) resources_.Forgo();
    core_.OnCommandEnded(exit->code, Printable(exit->start_error.message()));
  }
  // Without a leader to watch, the command has ended when everything has.
  if (!setup_.has_command() && tree_.leader().pid == 0 && tree_.Pids().empty()) {
    core_.OnCommandEnded(std::nullopt);
  }
}

void Keeper::Advance() {
  // In this order, an exit that came before a cancel counts as the command's own, and a keeper that
  // was paused sees its renewals before it looks at the clock.
  writer_.Start();
  if (power_.running() != 0) strangers_.Add(power_.running());
  Reap();
  if (const auto directory = tree_.LaunchDirectory()) resources_.SetDirectory(*directory);
  door_.Read();
  ReadOrders();
  door_.guard().Tend();
  resources_.Collect(core_.receipt());
  if (core_.dismissed() && core_.status().outcome() != v1::Part::VERIFIED) return WindUp();
  StartWhenRecorded();
  WatchCgroup();
  const KeeperCore::Wish wish = core_.Advance(Now());
  AbandonStart();  // The lease may have just run out.
  if (core_.status().outcome() != v1::Part::VERIFIED) resources_.Dispatch();
  Publish();
  door_.Answer(writer_.saved());

  const std::optional<bool> abandoned =
      wish.power_off ? abandonment_.IsAbandoned(agent_.valid()) : false;
  power_.Set(abandoned.value_or(true) ? std::nullopt : wish.power_off, core_.lease());
  if (IsDone(wish, abandoned.value_or(false))) return Leave();
  BootTime wake_at = std::min(wish.wake_at, planning_ || launch_ ? launch_deadline_ : kNever);
  if (setup_.standalone()) wake_at = std::min(wake_at, BootNow() + kStandaloneCensus);
  timer_ = loop_.At(wake_at, [this] { answer_owed_ = answer_owed_ || setup_.standalone(); });
}

// The agent has dropped the part on someone's word.
void Keeper::WindUp() {
  power_.Set(std::nullopt, core_.lease());
  give_up_at_ = std::min(give_up_at_, BootNow() + kWindUpPatience);
  if (resources_.EndWhatHooksLeft() || BootNow() >= give_up_at_) return Leave();
  timer_ = loop_.After(kWindUpInterval, [] {});
}

bool Keeper::IsDone(const KeeperCore::Wish& wish, bool abandoned) {
  if (setup_.standalone() && core_.status().outcome() == v1::Part::STUCK) {
    give_up_at_ = std::min(give_up_at_, BootNow() + kStandalonePatience);
  }
  if (core_.dismissed() || BootNow() >= give_up_at_) return true;
  if (core_.status().outcome() != v1::Part::VERIFIED) return false;
  return abandoned || setup_.standalone() || ((wish.may_exit || asked_to_exit_) && writer_.saved());
}

void Keeper::Leave() {
  tree_.DismissReaper();
  if (core_.dismissed()) {
    // It may have secrets.
    writer_.Run([path = HoldingsPath(setup_.directory())] { return unlink(path.c_str()); },
                [](int) {});
  }
  door_.guard().Remove();
  writer_.Drain();
  loop_.Stop();
}

void Keeper::Publish() {
  wire::KeeperStatus status = core_.status();
  *status.mutable_escapees() = published_.escapees();
  status.set_boot_id(setup_.boot_id());
  status.set_runtime_directory(setup_.runtime_directory());
  *status.mutable_stop_policy() = setup_.stop_policy();
  if (answer_owed_) resources_.NoteProcesses();
  tree_.Bequeath(/*census=*/answer_owed_ && status.outcome() != v1::Part::VERIFIED, status);
  *published_.mutable_lease() = *status.mutable_lease();  // A renewal is no reason to write.
  const bool changed = !Same(status, published_);
  if (changed && status.outcome() == v1::Part::VERIFIED) writer_.FlushLogs();
  if (changed || answer_owed_) {
    wire::KeeperStatus told = core_.status();
    if (status.has_subreaper()) *told.mutable_subreaper() = status.subreaper();
    SendPacket(agent_, told);
  }
  answer_owed_ = false;
  if (!changed) return;
  published_ = status;
  if (!core_.status().has_lease()) status.clear_lease();
  writer_.Save(KeeperStatusPath(setup_.directory()), status.SerializeAsString(),
               Durability::kUntilReboot);
}

}  // namespace allstop::agent
