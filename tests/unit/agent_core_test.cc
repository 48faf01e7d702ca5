#include <deque>
#include <functional>
#include <optional>
#include <set>

#include "agent/daemon/core/core.h"
#include "agent/daemon/core/views.h"
#include "common/base/version.h"
#include "gmock/gmock.h"
#include "tests/sim/select.h"

namespace allstop::agent {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Kind = KeeperCommand::Kind;

// An agent with a store that can hang, and a head that answers every heartbeat.
class AgentCore : public testing::Test {
 protected:
  AgentCore() {
    Apply(Core::NewStore(settings_, "state"));
    Restart();
  }

  const State& state() const { return core_->state(); }

  void Restart() {
    now_ += absl::Seconds(1);
    core_ = *Core::Load(settings_, Select(store_, Query::AllButHistory()).records, Now());
    core_->Recover({});
    Settle();
  }

  // Returns whether the agent follows the head.
  bool Welcome(int64_t epoch = 0, const std::vector<wire::PartOrder>& orders = {}) {
    wire::LinkResponse message;
    wire::Welcome& welcome = *message.mutable_welcome();
    *welcome.mutable_version() = OwnVersion();
    welcome.set_store_id("store");
    welcome.set_epoch(epoch);
    *welcome.mutable_renewal() = Renewal();
    welcome.mutable_orders()->Add(orders.begin(), orders.end());
    Receive(message);
    return state().link.up();
  }

  wire::PartOrder Order(const std::string& job, const std::string& state_id = "state") const {
    wire::PartOrder order;
    order.set_job_id(job);
    order.mutable_incarnation()->set_boot_id(settings_.boot_id);
    order.mutable_incarnation()->set_state_id(state_id);
    order.mutable_incarnation()->set_cgroup_root("/cgroup/" + state_id);
    return order;
  }

  void Send(const wire::PartOrder& order) {
    wire::LinkResponse message;
    *message.mutable_order() = order;
    Receive(message);
  }

  void Start(const std::string& job) {
    wire::PartOrder order = Order(job);
    order.mutable_start()->mutable_job()->set_owner("ada");
    Send(order);
  }

  void Cancel(wire::PartOrder order) {
    *order.mutable_cancel() = Requested();
    Send(order);
  }

  static wire::Cancel Requested() {
    wire::Cancel cancel;
    cancel.mutable_cause()->set_kind(v1::Cause::REQUESTED);
    *cancel.mutable_policy()->mutable_grace() = ToProto(absl::ZeroDuration());
    return cancel;
  }

  // Runs a job that exits with 7, and waits until its part has left memory.
  void Finish(const std::string& job) {
    Start(job);
    wire::KeeperStatus status;
    status.set_outcome(v1::Part::VERIFIED);
    status.mutable_receipt()->set_exit_code(7);
    *status.mutable_receipt()->mutable_gone_time() = ToProto(Now().wall);
    core_->OnKeeperStatus(job, status);
    Settle();
    wire::LinkResponse message;
    message.mutable_release()->set_job_id(job);
    Receive(message);
    Pass(absl::Seconds(2));
    ASSERT_FALSE(state().parts.contains(job));
    commands_.clear();
    reports_.clear();
  }

  void Pass(absl::Duration time) {
    for (const BootTime end = now_ + time; now_ < end; Settle()) now_ += AwakeClock::kTick;
  }

  // Carries out effects until there are none.
  void Settle() {
    for (bool busy = true; busy;) {
      core_->SetTime(Now());
      const Effects effects = core_->TakeEffects();
      looks_.insert(looks_.end(), effects.second_looks.begin(), effects.second_looks.end());
      EXPECT_EQ(core_->CheckInvariants(), absl::OkStatus());
      for (const KeeperCommand& command : effects.keeper_commands) {
        if (command.kind != Kind::kOrder) commands_.push_back(command.kind);
      }
      if (effects.read) {
        disk_.emplace_back([this, query = *effects.read] { core_->OnRead(Select(store_, query)); });
      }
      if (effects.write) {
        disk_.emplace_back([this, changes = *effects.write] {
          Apply(changes);
          core_->OnWritten(absl::OkStatus());
        });
      }
      busy = !disk_hangs_ && !disk_.empty();
      for (; !disk_hangs_ && !disk_.empty(); disk_.pop_front()) disk_.front()();
      for (const wire::LinkRequest& sent : effects.sends) {
        if (sent.has_report()) reports_.push_back(sent.report());
        if (!sent.has_heartbeat()) continue;
        wire::LinkResponse message;
        *message.mutable_renewal() = Renewal();
        core_->OnHeadMessage(message);
        busy = true;
      }
    }
  }

  void Apply(const Changes& changes) {
    for (const auto& [key, value] : changes) {
      store_.erase(key);
      if (value) store_[key] = *value;
    }
  }

  Settings settings_ = {.node = "node1", .boot_id = "boot", .cgroup_parent = "/cgroup"};
  std::optional<Core> core_;
  BootTime now_ = absl::Seconds(100);
  Records store_;
  bool disk_hangs_ = false;
  int node_count_ = 1;
  // Without those that only pass on an order.
  std::vector<Kind> commands_;
  std::vector<wire::PartReport> reports_;
  std::vector<wire::HelperRequest> looks_;

 private:
  Instant Now() const { return {.boot = now_, .wall = absl::UnixEpoch() + now_}; }

  wire::Renewal Renewal() const {
    wire::Renewal renewal;
    *renewal.mutable_echo() = ToProto(now_);
    *renewal.mutable_policy()->mutable_lease() = ToProto(absl::Minutes(1));
    *renewal.mutable_policy()->mutable_ack_timeout() = ToProto(absl::Seconds(10));
    renewal.set_node_count(node_count_);
    return renewal;
  }

  void Receive(const wire::LinkResponse& message) {
    core_->OnHeadMessage(message);
    Settle();
  }

  std::deque<std::function<void()>> disk_;
};

TEST_F(AgentCore, RefusesALowerEpochThanItHasEverFollowed) {
  const auto follows = [this](int64_t epoch) {
    Restart();
    const bool followed = Welcome(epoch);
    EXPECT_EQ(FromProto(state().lease.lease()->renewed_at()) == now_, followed);
    return followed;
  };
  EXPECT_TRUE(follows(5));
  EXPECT_FALSE(follows(4));
  EXPECT_TRUE(follows(5));
  EXPECT_TRUE(follows(7));
  EXPECT_FALSE(follows(5));
}

TEST_F(AgentCore, ASecondLookReachesBackToTheJobsFirstGeneration) {
  ASSERT_TRUE(Welcome());
  Start("job");
  wire::KeeperStatus gone;
  gone.set_outcome(v1::Part::VERIFIED);
  gone.mutable_second_look()->set_job_id("job");
  gone.mutable_second_look()->set_start_ticks(100);
  core_->OnKeeperStatus("job", gone);
  const auto outcome = [&] {
    Settle();
    return OutcomeWithoutHead(state(), state().parts.at("job"));
  };
  EXPECT_EQ(outcome(), v1::Part::VERIFIED);

  wire::PartOrder order = Order("job");
  order.set_generation(1);
  order.mutable_start()->mutable_job()->set_owner("ada");
  Send(order);
  ASSERT_FALSE(state().parts.at("job").gone());
  gone.mutable_second_look()->set_start_ticks(200);
  gone.set_used_sudo(true);
  core_->OnKeeperStatus("job", gone);
  EXPECT_EQ(outcome(), v1::Part::VERIFIED);
  EXPECT_THAT(looks_, IsEmpty());

  order = Order("job");
  order.set_generation(2);
  Cancel(order);
  EXPECT_EQ(outcome(), v1::Part::PENDING);
  ASSERT_EQ(looks_.size(), 1);
  EXPECT_EQ(looks_[0].start_ticks(), 100);
  EXPECT_TRUE(looks_[0].used_sudo());

  Pass(absl::Seconds(2));
  core_->OnSecondLook("job", Refused("the driver hangs"));
  EXPECT_EQ(outcome(), v1::Part::STUCK);
  Restart();
  EXPECT_EQ(outcome(), v1::Part::STUCK);
  ASSERT_EQ(looks_.size(), 2);
  wire::HelperResponse clean;
  clean.mutable_strays();
  core_->OnSecondLook("job", clean);
  EXPECT_EQ(outcome(), v1::Part::VERIFIED);
}

TEST_F(AgentCore, AmongThousandsThoseWithAPartCallFirst) {
  node_count_ = 10'000;
  const auto time_to_redial = [&] {
    const BootTime lost_at = now_;
    core_->OnLinkDown(/*refused=*/false);
    for (Settle(); state().link.phase == Link::Phase::kDown;) Pass(AwakeClock::kTick);
    return now_ - lost_at;
  };
  std::set<absl::Duration> of_the_idle;
  for (int i = 0; i < 20; ++i) {
    settings_.node = absl::StrCat("node", i);
    store_.clear();
    Apply(Core::NewStore(settings_, "state"));
    Restart();
    ASSERT_TRUE(Welcome());
    Pass(absl::Seconds(5));
    of_the_idle.insert(time_to_redial());
    ASSERT_TRUE(Welcome());
    Start("job");
    Pass(absl::Seconds(5));
    EXPECT_EQ(time_to_redial(), absl::ZeroDuration());
    EXPECT_GE(time_to_redial(), absl::Seconds(2));  // So that a standby is not swamped.
  }
  EXPECT_GT(of_the_idle.size(), 5);
  EXPECT_LT(*of_the_idle.rbegin(), absl::Seconds(4));  // A third of the ack timeout, and a tick.
}

TEST_F(AgentCore, APartInTheHistoryNeverStartsAgainAndKeepsItsReceipt) {
  Welcome();
  Finish("old");
  EXPECT_FALSE(store_.contains("part/old"));
  Restart();
  Welcome();
  Start("old");
  EXPECT_THAT(commands_, IsEmpty());
  ASSERT_EQ(reports_.size(), 1);
  EXPECT_EQ(reports_[0].receipt().exit_code(), 7);
}

TEST_F(AgentCore, APartInTheHistoryIsNotAdmittedAgain) {
  Welcome();
  Finish("old");
  PendingAdmission admission;
  admission.request.set_job_id("old");
  ASSERT_TRUE(core_->RequestAdmission(admission).ok());
  EXPECT_EQ(AdmissionResult(state(), "old"), std::nullopt);
  Settle();
  EXPECT_TRUE(absl::IsAlreadyExists(*AdmissionResult(state(), "old")));
}

TEST_F(AgentCore, ACancelThatWaitsForALookUpStillPrecedesTheStart) {
  Welcome();
  disk_hangs_ = true;
  core_->CancelWithoutHead("job", Requested());
  Start("job");
  disk_hangs_ = false;
  Pass(absl::Seconds(1));
  EXPECT_THAT(commands_, IsEmpty());
  EXPECT_EQ(state().parts.at("job").report().outcome(), v1::Part::VERIFIED);
}

TEST_F(AgentCore, AfterABootItTakesAHeadToSayThatAJobNeverStarted) {
  Welcome();
  settings_.boot_id = "next boot";
  Restart();
  core_->CancelWithoutHead("job", Requested());
  Settle();
  EXPECT_EQ(OutcomeWithoutHead(state(), state().parts.at("job")), v1::Part::PENDING);
  Welcome();
  EXPECT_EQ(OutcomeWithoutHead(state(), state().parts.at("job")), v1::Part::VERIFIED);
}

TEST_F(AgentCore, ALookUpThatHangsDelaysNoKill) {
  Welcome();
  Start("running");
  disk_hangs_ = true;
  Start("new");
  Cancel(Order("running"));
  Pass(absl::Milliseconds(1200));
  EXPECT_THAT(commands_, ElementsAre(Kind::kLaunch, Kind::kKillGroup));
}

TEST_F(AgentCore, ALookUpThatHangsFailsAStart) {
  Welcome();
  disk_hangs_ = true;
  Start("new");
  Pass(absl::Seconds(9));
  EXPECT_THAT(commands_, IsEmpty());
  ASSERT_EQ(reports_.size(), 1);
  EXPECT_THAT(reports_[0].receipt().error(), HasSubstr("cannot record it"));
}

TEST_F(AgentCore, AnOrphanIsKilledButNotCalledGoneWhileItsLookUpHangs) {
  Welcome();
  disk_hangs_ = true;
  Cancel(Order("orphan", "earlier-state"));
  Pass(absl::Milliseconds(1200));
  EXPECT_THAT(commands_, ElementsAre(Kind::kKillGroup));
  Pass(absl::Seconds(9));
  EXPECT_THAT(reports_, IsEmpty());
  disk_hangs_ = false;
  Settle();
  EXPECT_THAT(commands_, Contains(Kind::kAttach));
}

TEST_F(AgentCore, TheFirstHeadsOrdersAreStoredTogetherWithItsId) {
  disk_hangs_ = true;
  Welcome(0, {Order("orphan", "earlier-state")});
  EXPECT_EQ(state().parts.at("orphan").report().outcome(), v1::Part::PENDING);
}

TEST_F(AgentCore, AnExpiredPartLeavesTheIndexAndStaysInTheHistory) {
  Welcome();
  Finish("old");
  const Query index = {{EndedBy(absl::UnixEpoch() + now_)}};
  const Records due = Select(store_, index).records;
  ASSERT_EQ(due.size(), 1);
  core_->Pin("old");
  Pass(absl::Seconds(2));
  core_->Expire(due.begin()->first);
  core_->Unpin("old");
  Pass(absl::Seconds(2));
  EXPECT_THAT(state().parts, IsEmpty());
  EXPECT_THAT(Select(store_, index).records, IsEmpty());
  wire::AgentPartRecord record;
  ASSERT_TRUE(record.ParseFromString(store_.at(HistoryKey("old"))));
  EXPECT_TRUE(record.expired());
}

}  // namespace
}  // namespace allstop::agent
