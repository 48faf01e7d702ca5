// The core of n1's agent, between a fake head and fake keepers. ../README.md lists the commands.
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "agent/daemon/core/core.h"
#include "common/base/duration.h"
#include "common/base/find.h"
#include "common/base/version.h"
#include "common/model/lease_watch.h"
#include "common/model/names.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "tests/transcripts/runner/scene.h"

namespace allstop::transcripts {
namespace {

using Kind = agent::KeeperCommand::Kind;

// It answers every order, but its part ends only when the transcript says so.
struct FakeKeeper {
  wire::PartReport part;
  agent::LeaseWatch lease;
  bool hung = false;
  bool reached_strays = false;
  bool passed_strays = false;
};

std::string ShowReport(const wire::PartReport& report) {
  const bool exited = report.receipt().ended_by_itself() && report.receipt().error().empty();
  return absl::StrCat(
      report.job_id(), " is ", ShowOutcome(report.outcome(), report.receipt()),
      report.has_cancel() ? " (" + ShowCause(report.cancel().cause()) + ")" : "",
      report.receipt().error().empty() ? "" : ": ", report.receipt().error(),
      IsHarmlesslyStuck(report.outcome(), report.receipt()) ? ", but does not hold the node" : "",
      exited ? absl::StrCat(", and exited with ", report.receipt().exit_code()) : "");
}

class AgentScene : public Scene {
 private:
  bool Do(const std::string& verb, Command& command) override {
    if (verb == "agent") {
      *renewal_.mutable_policy() = Override(DefaultFallbackPolicy(), command.Policy());
      renewal_.set_armed(!command.Flag("idle"));
      Start();
    } else if (verb == "restart") {
      CrashStore(command);
      if (command.Flag("rebooted")) {
        settings_.boot_id = "next " + settings_.boot_id;
        keepers_.clear();
      }
      Start();
    } else if (verb == "head") {
      head_answers_ = command.OneOf({"lost", "back"}) == "back";
      epoch_ = command.Number("epoch", epoch_);
      if (command.Flag("idle")) renewal_.set_armed(false);
      Core().OnLinkDown(/*refused=*/false);
    } else if (verb == "order") {
      Order(command);
    } else if (verb == "cancel" && command.Flag("by-label")) {
      wire::LabelCancel cancel;
      (*cancel.mutable_selector())["team"] = command.Option("team");
      *cancel.mutable_cancel() = Requested();
      Require(Core().CancelByLabel(cancel));
    } else if (verb == "release") {
      wire::LinkResponse message;
      message.mutable_release()->set_job_id(command.Word());
      *message.mutable_release()->mutable_cancel() = reported_[message.release().job_id()].cancel();
      Core().OnHeadMessage(message);
    } else if (verb == "cancel") {
      Core().CancelWithoutHead(command.Word(), Requested());
    } else if (verb == "keeper") {
      const std::string id = command.Word();
      keepers_[id].hung = command.Flag("hangs");
      if (command.Flag("reaches-strays")) {
        keepers_[id].reached_strays = true;
      } else if (command.Flag("passes-strays")) {
        keepers_[id].passed_strays = true;
      } else if (!keepers_[id].hung) {
        ReadOutcome(command, now_.wall, keepers_[id].part);
      }
      SendStatus(id);
    } else if (verb == "preempt") {
      Core().OnPreemptionNotice(command.Duration());
    } else {
      return false;
    }
    return true;
  }

  // Every transcript starts the agent first.
  agent::Core& Core() { return *core_; }

  void Start() {
    if (store_.records.empty()) {
      store_.Apply(agent::Core::NewStore(settings_, absl::StrCat("state", ++states_)));
    }
    absl::StatusOr<agent::Core> core = agent::Core::Load(settings_, store_.Load(), now_);
    if (!core.ok()) return Require(core.status());
    core_ = std::make_unique<agent::Core>(*std::move(core));
    agent::Traces traces;
    for (const auto& [id, keeper] : keepers_) traces.cgroups.push_back(id);
    Core().Recover(traces);
  }

  wire::Cancel Requested() const {
    wire::Cancel cancel;
    *cancel.mutable_cause() = MakeCause(v1::Cause::REQUESTED, "", "", now_.wall);
    return cancel;
  }

  void Order(Command& command) {
    wire::LinkResponse message;
    wire::PartOrder& order = *message.mutable_order();
    const bool start = command.OneOf({"start", "cancel"}) == "start";
    order.set_job_id(command.Word());
    *order.mutable_incarnation() = given_to_.try_emplace(order.job_id(), life_).first->second;
    order.set_started(command.Flag("started"));
    if (start) {
      v1::JobSpec& spec = *order.mutable_start()->mutable_job()->mutable_spec();
      spec.add_nodes("n[1-2]");
      (*spec.mutable_labels())["team"] = command.Option("team");
      *spec.mutable_stop_policy() = DefaultStopPolicy();
    } else {
      *order.mutable_cancel() = Requested();
    }
    head_answers_ ? Core().OnHeadMessage(message) : undelivered_.push_back(order);
  }

  void Tick() override { Core().SetTime(now_); }

  bool Round() override {
    agent::Effects effects = Core().TakeEffects();
    Require(Core().CheckInvariants());
    for (const agent::KeeperCommand& command : effects.keeper_commands) Execute(command);
    for (const wire::LinkRequest& message : effects.sends) {
      if (head_answers_) Deliver(message);
    }
    for (const std::string& id : effects.relays) Say("to the peers: cancel " + id);
    const std::string power =
        effects.power_off ? ChoiceName(v1::FallbackPolicy::Action_Name(*effects.power_off)) : "";
    if (IsNews("power", power)) Say("to the machine: " + (power.empty() ? "stay on" : power));
    store_.Take(std::move(effects.read), std::move(effects.write));
    return store_.Answer(Core()) || !effects.sends.empty() || !effects.keeper_commands.empty();
  }

  void Deliver(const wire::LinkRequest& message) {
    wire::LinkResponse answer;
    if (message.has_report()) return Deliver(message.report());
    if (message.has_hello()) {
      life_ = message.hello().incarnation();
      for (const wire::PartReport& report : message.hello().reports()) Deliver(report);
      wire::Welcome& welcome = *answer.mutable_welcome();
      *welcome.mutable_version() = OwnVersion();
      welcome.set_store_id("store");
      welcome.set_epoch(epoch_);
      for (const wire::PartOrder& order : std::exchange(undelivered_, {}))
        *welcome.add_orders() = order;
      *renewal_.mutable_echo() = message.hello().heartbeat().sent_at();
      *welcome.mutable_renewal() = renewal_;
    } else {
      *renewal_.mutable_echo() = message.heartbeat().sent_at();
      *answer.mutable_renewal() = renewal_;
    }
    Core().OnHeadMessage(answer);
    if (!answer.has_welcome() || !Watches("epochs")) return;
    const std::string verdict = absl::StrCat(Core().state().link.up() ? "follows" : "refuses",
                                             " the head of the epoch ", epoch_);
    if (IsNews("welcome", verdict)) Say(verdict);
  }

  void Deliver(const wire::PartReport& report) {
    reported_[report.job_id()] = report;
    Say("to the head: " + ShowReport(report));
  }

  void Execute(const agent::KeeperCommand& command) {
    const std::string& id = command.job_id;
    const auto say = [&](const std::string& text) { Say("to " + id + "'s keeper: " + text); };
    switch (command.kind) {
      case Kind::kKillGroup:
        return Say("to the kernel: kill " + id + "'s cgroup");
      case Kind::kAbandon:
      case Kind::kEvict:
      case Kind::kDismiss:
        say(command.kind == Kind::kDismiss ? "exit" : "SIGKILL");
        keepers_.erase(id);
        if (command.kind == Kind::kEvict) Core().OnKeeperLost(id);
        return;
      case Kind::kLaunch:
        say("start");
        *keepers_[id].part.mutable_receipt()->mutable_start_time() = ToProto(now_.wall);
        break;
      case Kind::kFind:
      case Kind::kAttach:
        if (!keepers_.contains(id) && command.kind == Kind::kFind) return Core().OnKeeperLost(id);
        say(keepers_.try_emplace(id).second ? "replace the last one" : "connect");
        break;
      case Kind::kOrder:
        break;
    }
    // Orders are repeated with every renewal, so only what is new in one is shown.
    const wire::KeeperOrder& order = command.setup.order();
    if (order.has_lease()) keepers_[id].lease.Renew(order.lease());
    const std::string armed =
        keepers_[id].lease.lease().value_or(wire::Lease()).armed() ? "armed" : "not armed";
    if (IsNews("armed " + id, armed) && Watches("terms")) say(armed);
    const std::string turn = order.turn() == wire::KeeperOrder::TURN_UNSPECIFIED
                                 ? ""
                                 : ChoiceName(wire::KeeperOrder::Turn_Name(order.turn()));
    if (IsNews("turn " + id, turn)) say("for strays: " + (turn.empty() ? "wait" : turn));
    if (order.has_stop()) {
      const std::string grace = ShowDuration(FromProto(order.stop().grace()));
      if (IsNews("grace " + id, grace)) say("stop, with a grace of " + grace);
      wire::PartReport& part = keepers_[id].part;
      if (part.outcome() == v1::Part::OUTCOME_UNSPECIFIED) part.set_outcome(v1::Part::PENDING);
    }
    SendStatus(id);
  }

  void SendStatus(const std::string& id) {
    const FakeKeeper* keeper = Find(keepers_, id);
    if (keeper == nullptr || keeper->hung) return;
    wire::KeeperStatus status;
    if (keeper->lease.lease()) *status.mutable_lease() = *keeper->lease.lease();
    status.set_outcome(keeper->part.outcome());
    status.set_reached_strays(keeper->reached_strays);
    status.set_passed_strays(keeper->passed_strays);
    *status.mutable_receipt() = keeper->part.receipt();
    if (status.outcome() == v1::Part::STUCK) status.mutable_receipt()->mutable_kill_time();
    Core().OnKeeperStatus(id, status);
  }

  agent::Settings settings_{.node = "n1", .boot_id = "boot", .cgroup_parent = "/cgroup"};
  std::unique_ptr<agent::Core> core_;
  int states_ = 0;
  std::map<std::string, FakeKeeper> keepers_;

  // The head's side.
  bool head_answers_ = true;
  int epoch_ = 1;
  wire::Renewal renewal_;
  wire::Incarnation life_;
  std::map<std::string, wire::Incarnation> given_to_;
  std::map<std::string, wire::PartReport> reported_;
  // For the next welcome.
  std::vector<wire::PartOrder> undelivered_;
};

}  // namespace

std::unique_ptr<Scene> NewAgentScene() { return std::make_unique<AgentScene>(); }

}  // namespace allstop::transcripts
