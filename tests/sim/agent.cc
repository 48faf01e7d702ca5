#include "tests/sim/agent.h"

#include "agent/daemon/core/views.h"
#include "common/model/history.h"
#include "tests/sim/head.h"
#include "tests/sim/keeper.h"
#include "tests/sim/relay.h"
#include "tests/sim/select.h"
#include "tests/sim/strays.h"
#include "tests/sim/world.h"

namespace allstop::sim {
namespace {

agent::Core LoadCore(World& world, Machine& machine) {
  const agent::Settings settings = {machine.name, machine.boot_id(), machine.name + ":1", "/cgroup",
                                    world.plan.two_heads};
  if (machine.disk.records.empty()) {
    machine.disk.Apply(agent::Core::NewStore(settings, world.NewId("state")));
  }
  absl::StatusOr<agent::Core> core = agent::Core::Load(
      settings, Select(machine.disk.records, Query::AllButHistory()).records, machine.Now());
  ALLSTOP_CHECK(core.ok());
  return *std::move(core);
}

// As in agent/daemon/driver/trace_finder.cc.
agent::Traces FindTraces(const Machine& machine, const agent::State& state) {
  agent::Traces traces;
  for (const auto& [job, directory] : machine.directories) {
    const agent::Part* part = Find(state.parts, job);
    if (part != nullptr ? IsFinished(state, *part)
                        : machine.disk.records.contains(HistoryKey(job))) {
      continue;
    }
    const std::string& boot_id = directory->status.boot_id();
    const bool has_keeper = IsAlive(directory->keeper);
    traces.directories[job] = {
        .status = directory->status,
        .has_keeper = has_keeper,
        .of_this_boot = boot_id.empty() ? has_keeper : boot_id == machine.boot_id(),
        .has_resources = directory->has_resources()};
  }
  return traces;
}

}  // namespace

Agent::Agent(World& world, Machine& machine)
    : Daemon(world.scheduler), world_(world), machine_(machine), core_(LoadCore(world, machine)) {
  world.Trace(machine.name, "the agent starts");
  world.oracle.OnAgentStart(machine);
  core_.Recover(FindTraces(machine, core_.state()));
  Post([] {});
  if (world.plan.has_gpus) Post([this] { TakeCensus(); });
}

// As in agent/daemon/driver/stray_census.cc.
void Agent::TakeCensus() {
  wire::HolderListing listing;
  for (const Stray& stray : machine_.strays) {
    if (!stray.alive) continue;
    v1::Holder& holder = *listing.add_holders();
    holder.set_pid(stray.pid);
    holder.set_process_name(stray.plan->name);
  }
  core().OnStrays(listing);
  Post([this] { TakeCensus(); }, absl::Seconds(5));
}

agent::Core& Agent::core() {
  core_.SetTime(machine_.Now());
  return core_;
}

void Agent::Receive(const Stream& stream, const wire::LinkResponse& message) {
  if (&stream != stream_) return;
  if (message.has_renewal()) {
    world_.oracle.OnRenewal(machine_, message.renewal());
  } else {
    world_.TraceMessage(machine_.name, "head", message);
    if (message.has_welcome()) world_.oracle.OnRenewal(machine_, message.welcome().renewal());
  }
  if (message.has_dismissal() && message.dismissal().store_id() == state().record->store_id() &&
      message.dismissal().epoch() >= state().record->epoch()) {
    world_.oracle.OnDismissal(machine_);
  }
  core().OnHeadMessage(message);
}

void Agent::OnStreamEnded(const Stream& stream, bool refused) {
  if (&stream != stream_) return;
  stream_ = nullptr;
  core().OnLinkDown(refused);
}

void Agent::OnStatus(const Keeper& keeper, const wire::KeeperStatus& status) {
  if (IsConnected(keeper)) core().OnKeeperStatus(keeper.job(), status);
}

void Agent::OnHangUp(const Keeper& keeper) {
  if (!IsConnected(keeper)) return;
  connections_.erase(keeper.job());
  core().OnKeeperLost(keeper.job());
}

void Agent::ShutDown(absl::Duration downtime) {
  Post([this, downtime] {
    if (state().shutdown) return;
    downtime_ = downtime;
    world_.oracle.OnShutdown(machine_);
    core().BeginShutdown();
  });
}

void Agent::Admit(const agent::PendingAdmission& admission,
                  std::function<void(const absl::Status&)> done) {
  const std::string& job = admission.request.job_id();
  callers_[job] = {std::move(done)};
  Post([this, job, admission] {
    const absl::Status requested = core().RequestAdmission(admission);
    if (!requested.ok()) return callers_.extract(job).mapped().done(requested);
    const absl::Duration patience =
        std::max(FromProto(state().lease.policy().lease()), absl::Seconds(5));
    callers_.at(job).deadline = world_.now() + patience;
    Post([] {}, patience);
  });
}

void Agent::WhenLookedUp(const std::string& job, Task then) {
  look_ups_.emplace_back(job, std::move(then));
}

void Agent::WhenSettled(std::function<void(bool)> answer) {
  waiters_.emplace_back(core_.state().journal.latest(), std::move(answer));
}

void Agent::Flush() {
  agent::Effects effects = core().TakeEffects();
  for (const agent::LogLine& line : effects.log_lines) {
    world_.Trace(machine_.name, "agent: ", line.job, line.job.empty() ? "" : ": ", line.text);
  }
  for (agent::KeeperCommand& command : effects.keeper_commands) Execute(command);
  for (const wire::HelperRequest& request : effects.second_looks) {
    world_.Count("second looks");
    Post([this,
          request] { core().OnSecondLook(request.job_id(), CheckGpus(world_, machine_, request)); },
         world_.random.Millis(1, 30));
  }
  UpdateLink(effects);
  if (effects.read) {
    machine_.disk.Read(world_, *this, *std::move(effects.read),
                       [this](const absl::StatusOr<Page>& page) {
                         if (page.ok() && !page->records.empty())
                           world_.Count("parts read from an agent's history");
                         core().OnRead(page);
                       });
  }
  if (effects.write) {
    machine_.disk.Write(world_, *this, *std::move(effects.write),
                        [this](const absl::Status& status) { core().OnWritten(status); });
  }
  for (const std::string& job : effects.relays) {
    RelayCancel(world_, *this, job, core_.state().parts.at(job).report().cancel());
  }
  if (effects.power_off && !std::exchange(powering_off_, true)) {
    if (core_.state().ordered_fence == *effects.power_off) {
      world_.oracle.OnOrderedPowerOff(machine_);
    } else {
      world_.oracle.OnOwnPowerOff(machine_, *effects.power_off, "power-offs by an agent");
    }
    world_.cloud.PowerOff(machine_, *effects.power_off);
  }
  if (effects.exit) Post([this] { world_.cloud.Reboot(machine_, downtime_); });
  ServeWaiters();
  ServeCallers();
  if (const absl::Status status = core_.CheckInvariants(); !status.ok()) {
    world_.Fail("invariant: on ", machine_.name, ", ", status.message());
  }
  WakeAt(machine_.TrueTime(effects.wake_at));
}

void Agent::ServeWaiters() {
  const agent::State& state = core_.state();
  look_ups_.remove_if([&](const auto& waiter) {
    const bool ended = state.look_ups.Result(waiter.first).has_value();
    if (ended) waiter.second();
    return ended;
  });
  for (; !waiters_.empty() && state.journal.Settled(waiters_[0].first); waiters_.pop_front()) {
    waiters_[0].second(state.journal.Stored(waiters_[0].first));
  }
}

void Agent::ServeCallers() {
  std::erase_if(callers_, [this](const auto& entry) {
    const auto& [job, caller] = entry;
    if (!caller.deadline) return false;
    const std::optional<absl::Status> result = AdmissionResult(core_.state(), job);
    if (!result && world_.now() < *caller.deadline) return false;
    caller.done(result.value_or(absl::UnavailableError("the head does not answer")));
    core().WithdrawAdmission(job);
    Post([] {});
    return true;
  });
}

void Agent::OnDeath() {
  world_.Trace(machine_.name, "the agent dies");
  for (const auto& [job, caller] : std::exchange(callers_, {})) {
    caller.done(absl::UnavailableError("the agent has hung up"));
  }
  world_.oracle.OnAgentDeath(machine_, core_.state().journal.idle());
  if (machine_.up()) return DropLink();
  if (stream_ == nullptr) return;
  // No kernel is left to close the socket, so the head finds out by its keepalive.
  stream_->head->Post([stream = stream_] { stream->head->OnStreamEnded(*stream); },
                      world_.random.Millis(10, 6000));
}

void Agent::Execute(agent::KeeperCommand& command) {
  using Kind = agent::KeeperCommand::Kind;
  const std::string& job = command.job_id;
  Keeper* const* connection = Find(connections_, job);
  switch (command.kind) {
    case Kind::kLaunch:
    case Kind::kAttach:
    case Kind::kFind:
      if (Keeper* keeper = ListeningKeeper(job)) {
        if (command.kind == Kind::kLaunch && command.setup.only_remote_commands()) {
          return core().OnLaunchFailed(job, Refused("an earlier keeper has the directory"));
        }
        if (command.kind == Kind::kLaunch) world_.Fail("sticky: ", job, " is launched twice");
        connections_[job] = keeper;
        keeper->Send(*this, std::move(*command.setup.mutable_order()));
      } else if (command.kind == Kind::kFind) {
        core().OnKeeperLost(job);
      } else {
        command.setup.set_job_id(job);
        connections_[job] = &world_.Start<Keeper>(*this, job, command.setup);
      }
      break;
    case Kind::kOrder:
    case Kind::kDismiss:
      if (connection == nullptr) break;
      (*connection)->Send(*this, std::move(*command.setup.mutable_order()));
      if (command.kind == Kind::kDismiss) connections_.erase(job);
      break;
    case Kind::kAbandon:
    case Kind::kEvict:
      if (connection != nullptr) (*connection)->Kill();
      break;
    case Kind::kKillGroup:
      machine_.Kill(command.setup.cgroup(), Reach::kCgroup);
      break;
  }
}

Keeper* Agent::ListeningKeeper(const std::string& job) const {
  const auto* directory = Find(machine_.directories, job);
  return directory != nullptr && IsAlive((*directory)->keeper) ? (*directory)->keeper : nullptr;
}

bool Agent::IsConnected(const Keeper& keeper) const {
  Keeper* const* connection = Find(connections_, keeper.job());
  return connection != nullptr && *connection == &keeper;
}

void Agent::UpdateLink(agent::Effects& effects) {
  if (effects.hang_up || effects.dial) DropLink();
  if (effects.dial) Dial(*effects.dial);
  if (stream_ == nullptr) return;
  for (wire::LinkRequest& message : effects.sends) {
    if (message.has_report()) world_.oracle.OnReport(machine_, message.report());
    for (const wire::PartReport& report : message.hello().reports()) {
      world_.oracle.OnReport(machine_, report);
    }
    world_.network.Send(*stream_, std::move(message));
  }
}

void Agent::Dial(const agent::Dial& dial) {
  stream_ = world_.network.Connect(*this);
  if (stream_ != nullptr) return;
  const Machine& there = *world_.head_machine;
  const bool rejected =
      world_.plan.two_heads || (there.up() && !world_.network.IsCut(machine_, there) &&
                                !world_.network.IsCut(there, machine_));
  const absl::Duration unanswered =
      std::min(dial.connect_timeout, std::max(dial.network_timeout, absl::Seconds(1)));
  Post(
      [this, dial_number = dials_] {
        if (dial_number == dials_) core().OnLinkDown(/*refused=*/false);
      },
      rejected ? absl::Milliseconds(1) : unanswered);
}

void Agent::DropLink() {
  ++dials_;
  if (stream_ != nullptr) world_.network.CloseFromAgent(*std::exchange(stream_, nullptr));
}

}  // namespace allstop::sim
