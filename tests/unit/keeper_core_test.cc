#include "agent/keeper/core/keeper_core.h"

#include "common/model/policy.h"
#include "gmock/gmock.h"
#include "tests/unit/scripted_keeper.h"

namespace allstop::agent {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

class KeeperCoreTest : public ScriptedKeeper {
 protected:
  void Lease(int renewed_at, int deadline,
             v1::FallbackPolicy::Action action = v1::FallbackPolicy::KILL_JOBS) {
    wire::KeeperOrder order;
    wire::Lease& lease = *order.mutable_lease();
    lease.mutable_renewed_at()->set_seconds(renewed_at);
    lease.mutable_deadline()->set_seconds(deadline);
    *lease.mutable_policy() = DefaultFallbackPolicy();
    lease.mutable_policy()->set_action(action);
    lease.set_armed(true);
    core_->OnOrder(order);
  }
};

TEST_F(KeeperCoreTest, SignalsThenKillsAfterTheGrace) {
  Stop("INT", 10);
  RunUntil(9);
  EXPECT_EQ(outcome(), v1::Part::PENDING);
  RunUntil(10);
  EXPECT_THAT(Done(), ElementsAre("0 INT", "10s KILL"));
  EXPECT_EQ(outcome(), v1::Part::VERIFIED);
  EXPECT_EQ(core_->status().receipt().memory_released_bytes(), 100);
}

TEST_F(KeeperCoreTest, MovesOnAsSoonAsEverythingIsGone) {
  Stop("TERM", 10);
  RunUntil(1);
  cgroup_populated_ = false;
  RunUntil(1);
  EXPECT_EQ(outcome(), v1::Part::VERIFIED);
  EXPECT_THAT(Done(), ElementsAre("0 TERM"));
}

TEST_F(KeeperCoreTest, TheTimeLimitOutlastsTheKeeper) {
  setup_.mutable_time_limit()->set_seconds(100);
  core_->OnStarted({now_, {}}, /*leader_pid=*/-1, /*leader_start_ticks=*/1);
  RunUntil(50);
  Replace();
  RunUntil(130);
  EXPECT_THAT(Done(), ElementsAre("1m40s TERM", "2m10s KILL"));
  EXPECT_EQ(core_->status().caller_cancel().cause().kind(), v1::Cause::TIME_LIMIT);
}

TEST_F(KeeperCoreTest, NoGraceMeansNoSignal) {
  Stop("TERM", 0);
  RunUntil(0);
  EXPECT_THAT(Done(), ElementsAre("0 KILL"));
}

TEST_F(KeeperCoreTest, ARepeatOnlyBringsTheKillForward) {
  Stop("TERM", 20);
  RunUntil(5);
  Stop("INT", 60);
  RunUntil(6);
  Stop("INT", 3);
  RunUntil(100);
  EXPECT_THAT(Done(), ElementsAre("0 TERM", "9s KILL"));
}

TEST_F(KeeperCoreTest, ACheckThatFailsToRunIsNeverEvidence) {
  kill_works_ = false;
  cgroup_populated_ = absl::PermissionDeniedError("cannot read cgroup.events");
  Stop("TERM", 0);
  RunUntil(59);
  EXPECT_EQ(outcome(), v1::Part::PENDING);
  RunUntil(600);
  EXPECT_EQ(outcome(), v1::Part::STUCK);
  cgroup_populated_ = false;
  RunUntil(601);
  EXPECT_EQ(outcome(), v1::Part::VERIFIED);
  EXPECT_EQ(core_->status().receipt().survivor_count(), 0);
}

TEST_F(KeeperCoreTest, ASuccessorSendsNoSecondSignal) {
  Stop("TERM", 10);
  RunUntil(4);
  Replace();
  Stop("TERM", 10);
  RunUntil(100);
  EXPECT_THAT(Done(), ElementsAre("0 TERM", "10s KILL"));
}

TEST_F(KeeperCoreTest, ASuccessorKeepsTheKillTimeoutButHasTimeForItsFirstChecks) {
  kill_works_ = false;
  for (const auto& [replaced_after, stuck_after] : {std::pair(40, 60), std::pair(58, 63)}) {
    const int start = static_cast<int>(absl::ToInt64Seconds(now_));
    Restart({});
    Stop("TERM", 0);
    RunUntil(start + replaced_after);
    Replace();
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
  EXPECT_THAT(Done(), IsEmpty());
  RunUntil(1000);
  EXPECT_THAT(Done(), ElementsAre("1m19s TERM", "1m49s KILL"));
  EXPECT_TRUE(core_->status().lease_expired());
  EXPECT_FALSE(wish_.power_off);
  EXPECT_TRUE(wish_.exit);
}

TEST_F(KeeperCoreTest, PowersOffAfterTheFenceDelayUnlessTheHeadReturns) {
  Lease(0, 69, v1::FallbackPolicy::TERMINATE);
  RunUntil(69 + 30);
  EXPECT_FALSE(wish_.power_off);
  EXPECT_FALSE(wish_.exit);
  RunUntil(69 + 35);
  EXPECT_EQ(wish_.power_off, v1::FallbackPolicy::TERMINATE);
  Lease(104, 173, v1::FallbackPolicy::TERMINATE);
  RunUntil(104);
  EXPECT_FALSE(wish_.power_off);
}

TEST_F(KeeperCoreTest, AnAbandonedKeeperExitsInsteadOfPoweringOff) {
  Lease(0, 69, v1::FallbackPolicy::TERMINATE);
  abandoned_ = std::nullopt;
  RunUntil(200);
  EXPECT_FALSE(wish_.power_off);
  EXPECT_FALSE(wish_.exit);
  abandoned_ = true;
  Round();
  EXPECT_FALSE(wish_.power_off);
  EXPECT_TRUE(wish_.exit);
}

TEST_F(KeeperCoreTest, ExitsOnRequestOnlyOnceTheEndIsOnDisk) {
  core_->OnExitRequest();
  Round();
  EXPECT_FALSE(wish_.exit);
  on_disk_ = false;
  Stop("TERM", 0);
  Round();
  EXPECT_EQ(outcome(), v1::Part::VERIFIED);
  EXPECT_FALSE(wish_.exit);
  on_disk_ = true;
  Round();
  EXPECT_TRUE(wish_.exit);
}

}  // namespace
}  // namespace allstop::agent
