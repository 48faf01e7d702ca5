#include "agent/keeper/core/keeper_core.h"

#include "absl/strings/str_cat.h"
#include "common/model/policy.h"
#include "gmock/gmock.h"

namespace allstop::agent {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

class KeeperCoreTest : public testing::Test, public Resource {
 protected:
  int64_t ResidentBytes() override { return 100; }
  void Signal(const v1::StopPolicy& policy, v1::Receipt& /*receipt*/) override {
    Note(policy.signal());
  }
  void Kill(v1::Receipt& receipt) override {
    if (!receipt.has_kill_time()) Note("KILL");
    if (mortal_) found_ = v1::Check::GONE;
  }
  bool Check(bool /*earlier_gone*/, v1::Receipt& receipt) override {
    receipt.add_checks()->set_result(found_);
    return found_ == v1::Check::GONE;
  }
  void NameSurvivors(v1::Receipt& receipt) override { receipt.set_survivor_count(1); }

  void Note(const std::string& what) {
    log_.push_back(absl::StrCat(absl::FormatDuration(now_), " ", what));
  }

  // Wakes the keeper only when it has asked to be.
  void RunUntil(int seconds) {
    for (wish_ = core_.Advance({now_, {}}); wish_.wake_at <= absl::Seconds(seconds);) {
      ASSERT_GT(wish_.wake_at, now_);
      now_ = wish_.wake_at;
      wish_ = core_.Advance({now_, {}});
    }
    now_ = absl::Seconds(seconds);
  }

  void Stop(const std::string& signal, int grace) {
    wire::KeeperOrder order;
    order.mutable_stop()->set_signal(signal);
    order.mutable_stop()->mutable_grace()->set_seconds(grace);
    core_.OnOrder(order);
  }

  void Lease(int renewed_at, int deadline,
             v1::FallbackPolicy::Action action = v1::FallbackPolicy::KILL_JOBS) {
    wire::KeeperOrder order;
    wire::Lease& lease = *order.mutable_lease();
    lease.mutable_renewed_at()->set_seconds(renewed_at);
    lease.mutable_deadline()->set_seconds(deadline);
    *lease.mutable_policy() = DefaultFallbackPolicy();
    lease.mutable_policy()->set_action(action);
    lease.set_armed(true);
    core_.OnOrder(order);
  }

  v1::Part::Outcome outcome() const { return core_.status().outcome(); }

  BootTime now_;
  v1::Check::Result found_ = v1::Check::ALIVE;
  bool mortal_ = true;
  std::vector<std::string> log_;
  KeeperCore core_{DefaultStopPolicy(), {}, {this}};
  KeeperCore::Wish wish_;
};

TEST_F(KeeperCoreTest, SignalsThenKillsAfterTheGrace) {
  Stop("INT", 10);
  RunUntil(9);
  EXPECT_EQ(outcome(), v1::Part::PENDING);
  RunUntil(10);
  EXPECT_THAT(log_, ElementsAre("0 INT", "10s KILL"));
  EXPECT_EQ(outcome(), v1::Part::VERIFIED);
  EXPECT_EQ(core_.status().receipt().memory_released_bytes(), 100);
}

TEST_F(KeeperCoreTest, MovesOnAsSoonAsEverythingIsGone) {
  Stop("TERM", 10);
  RunUntil(1);
  found_ = v1::Check::GONE;
  RunUntil(1);
  EXPECT_EQ(outcome(), v1::Part::VERIFIED);
  EXPECT_THAT(log_, ElementsAre("0 TERM"));
}

TEST_F(KeeperCoreTest, NoGraceMeansNoSignal) {
  Stop("TERM", 0);
  RunUntil(0);
  EXPECT_THAT(log_, ElementsAre("0 KILL"));
}

TEST_F(KeeperCoreTest, ARepeatOnlyBringsTheKillForward) {
  Stop("TERM", 20);
  RunUntil(5);
  Stop("INT", 60);
  RunUntil(6);
  Stop("INT", 3);
  RunUntil(100);
  EXPECT_THAT(log_, ElementsAre("0 TERM", "9s KILL"));
}

TEST_F(KeeperCoreTest, ACheckThatFailsToRunIsNeverEvidence) {
  mortal_ = false;
  found_ = v1::Check::UNKNOWN;
  Stop("TERM", 0);
  RunUntil(59);
  EXPECT_EQ(outcome(), v1::Part::PENDING);
  RunUntil(600);
  EXPECT_EQ(outcome(), v1::Part::STUCK);
  found_ = v1::Check::GONE;
  RunUntil(601);
  EXPECT_EQ(outcome(), v1::Part::VERIFIED);
  EXPECT_EQ(core_.status().receipt().survivor_count(), 0);
}

TEST_F(KeeperCoreTest, ASuccessorSendsNoSecondSignal) {
  Stop("TERM", 10);
  RunUntil(4);
  core_ = KeeperCore(DefaultStopPolicy(), core_.status(), {this});
  Stop("TERM", 10);
  RunUntil(100);
  EXPECT_THAT(log_, ElementsAre("0 TERM", "10s KILL"));
}

TEST_F(KeeperCoreTest, ASuccessorKeepsTheKillTimeoutButHasTimeForItsFirstChecks) {
  mortal_ = false;
  for (const auto& [replaced_after, stuck_after] : {std::pair(40, 60), std::pair(58, 63)}) {
    const int start = static_cast<int>(absl::ToInt64Seconds(now_));
    core_ = KeeperCore(DefaultStopPolicy(), {}, {this});
    Stop("TERM", 0);
    RunUntil(start + replaced_after);
    core_ = KeeperCore(DefaultStopPolicy(), core_.status(), {this});
    RunUntil(start + stuck_after - 1);
    EXPECT_EQ(outcome(), v1::Part::PENDING);
    RunUntil(start + stuck_after + 1);
    EXPECT_EQ(outcome(), v1::Part::STUCK);
  }
}

TEST_F(KeeperCoreTest, AnOlderLeaseDoesNotReplaceANewerOne) {
  Lease(10, 79);
  Lease(0, 69);
  RunUntil(78);
  EXPECT_THAT(log_, IsEmpty());
  RunUntil(1000);
  EXPECT_THAT(log_, ElementsAre("1m19s TERM", "1m49s KILL"));
  EXPECT_TRUE(core_.status().lease_expired());
  EXPECT_FALSE(wish_.power_off);
  EXPECT_TRUE(wish_.may_exit);
}

TEST_F(KeeperCoreTest, PowersOffAfterTheFenceDelayUnlessTheHeadReturns) {
  Lease(0, 69, v1::FallbackPolicy::TERMINATE);
  RunUntil(69 + 30);
  EXPECT_FALSE(wish_.power_off);
  EXPECT_FALSE(wish_.may_exit);
  RunUntil(69 + 35);
  EXPECT_EQ(wish_.power_off, v1::FallbackPolicy::TERMINATE);
  Lease(104, 173, v1::FallbackPolicy::TERMINATE);
  RunUntil(104);
  EXPECT_FALSE(wish_.power_off);
}

}  // namespace
}  // namespace allstop::agent
