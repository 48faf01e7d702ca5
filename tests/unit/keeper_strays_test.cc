#include <string>

#include "agent/keeper/core/stray_rules.h"
#include "gmock/gmock.h"
#include "google/protobuf/text_format.h"

namespace allstop::agent {
namespace {

class StrayRulesTest : public testing::Test {
 protected:
  using Order = wire::KeeperOrder;
  using Policy = v1::FallbackPolicy;

  static constexpr char kOlder[] = "strays {holder {pid: 7} endable: true}";
  static constexpr char kSuspect[] = "strays {holder {pid: 8 suspect: true} endable: true}";
  static constexpr char kSpared[] = "strays {holder {pid: 9 suspect: true}}";
  static constexpr char kLeak[] = "strays {holder {pid: 10 suspect: true} dead: true}";
  static constexpr char kDoubt[] = "doubt: 'the GPU is lost'";

  void Use(Policy::Strays rule, Order::Turn turn = Order::TURN_UNSPECIFIED) {
    policy_.set_strays(rule);
    Order order;
    order.set_turn(turn);
    rules_.OnOrder(order);
  }

  // What becomes of a helper's `result`, given its report.
  std::string Judged(const std::string& report, v1::Check::Result result = v1::Check::GONE) {
    wire::HelperResponse answer;
    answer.mutable_check()->set_result(result);
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(report, answer.mutable_strays()));
    rules_.Judge(now_, policy_, answer);
    const v1::Check& check = answer.check();
    EXPECT_EQ(check.stranger(), check.result() != result);
    return v1::Check::Result_Name(check.result()) + (check.permanent() ? " for good" : "");
  }

  bool Ends() {
    wire::HelperRequest request;
    rules_.AddOrder(policy_, {}, request);
    return request.strays().has_end();
  }

  BootTime now_;
  Policy policy_;
  wire::KeeperSetup setup_;
  wire::KeeperStatus status_;
  StrayRules rules_{setup_, status_};
};

TEST_F(StrayRulesTest, HoldIsTheDefaultAndGivesASuspectASecondToFollowTheJob) {
  EXPECT_EQ(Judged(kOlder), "GONE");
  EXPECT_EQ(Judged(kDoubt), "UNKNOWN");
  EXPECT_EQ(Judged(kSuspect), "UNKNOWN");
  now_ += absl::Seconds(1);
  EXPECT_EQ(Judged(kSuspect), "UNKNOWN for good");
  EXPECT_EQ(Judged(kSuspect, v1::Check::ALIVE), "ALIVE");
  EXPECT_FALSE(Ends());
}

TEST_F(StrayRulesTest, OnlyALeakHoldsAPartUnderNameOrOneThatEndedByItself) {
  for (const Policy::Strays rule : {Policy::NAME, Policy::HOLD}) {
    Use(rule, Order::LAST);
    status_.mutable_receipt()->set_ended_by_itself(rule == Policy::HOLD);
    EXPECT_EQ(Judged(kSuspect), "GONE");
    EXPECT_EQ(Judged(kDoubt), "GONE");
    EXPECT_EQ(Judged(kLeak), "UNKNOWN");
    EXPECT_FALSE(Ends());
  }
}

TEST_F(StrayRulesTest, UnderKillItDependsOnTheTurn) {
  Use(Policy::KILL);
  EXPECT_EQ(Judged(kOlder), "UNKNOWN");
  EXPECT_FALSE(Ends());
  now_ += absl::Seconds(1);
  Use(Policy::KILL, Order::OTHERS_STAY);
  EXPECT_EQ(Judged(kOlder), "GONE");
  EXPECT_EQ(Judged(kSuspect), "UNKNOWN for good");
  EXPECT_FALSE(Ends());
  Use(Policy::KILL, Order::OTHERS_ENDING);
  EXPECT_EQ(Judged(kSuspect), "UNKNOWN");
  EXPECT_FALSE(Ends());
  Use(Policy::KILL, Order::LAST);
  EXPECT_EQ(Judged(kOlder), "ALIVE");
  EXPECT_EQ(Judged(kSpared), "UNKNOWN for good");
  EXPECT_TRUE(Ends());
}

TEST_F(StrayRulesTest, AStandalonePartOnlyNamesThem) {
  setup_.set_standalone(true);
  Use(Policy::KILL, Order::LAST);
  EXPECT_EQ(Judged(kSuspect), "GONE");
  EXPECT_FALSE(Ends());
}

TEST_F(StrayRulesTest, ManyOthersDoNotCrowdASuspectOutOfTheReceipt) {
  std::string report;
  for (int i = 0; i < 20; ++i) report += kOlder;
  EXPECT_EQ(Judged(report + kSuspect), "UNKNOWN");
  EXPECT_EQ(status_.receipt().strays_size(), 16);
  EXPECT_EQ(status_.receipt().strays(0).pid(), 8);
}

}  // namespace
}  // namespace allstop::agent
