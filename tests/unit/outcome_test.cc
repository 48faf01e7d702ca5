#include "common/model/outcome.h"

#include "common/model/holders.h"
#include "gmock/gmock.h"
#include "google/protobuf/text_format.h"

namespace allstop {
namespace {

bool Holds(const std::string& checks) {
  v1::Receipt receipt;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString("checks: [" + checks + "]", &receipt));
  return MayHoldNode(v1::Part::STUCK, receipt);
}

TEST(MayHoldNode, OnlyForWhatIsTheJobsOwnAndOnTheNode) {
  EXPECT_TRUE(Holds("{resource: 'processes' result: ALIVE}"));
  EXPECT_TRUE(Holds("{resource: 'gpus' result: UNKNOWN}"));
  EXPECT_TRUE(Holds("{resource: 'hooks' result: UNKNOWN}, {resource: 'gpus'}"));
  EXPECT_TRUE(Holds("{resource: 'hooks' result: ALIVE}, {resource: 'gpus' result: ALIVE}"));
  EXPECT_FALSE(Holds("{resource: 'gpus' result: UNKNOWN never_seen: true}"));
  EXPECT_FALSE(Holds("{resource: 'gpu:0' result: ALIVE stranger: true}"));
  EXPECT_FALSE(Holds("{resource: 'docker:web' result: ALIVE off_node: true}"));
  EXPECT_FALSE(Holds("{resource: 'hooks' result: UNKNOWN}"));
}

TEST(MayHoldNode, NotForACheckThatOnlyWaitsForAHook) {
  EXPECT_FALSE(Holds("{resource: 'hooks' result: ALIVE}, {resource: 'gpus'}"));
  EXPECT_FALSE(Holds("{resource: 'hooks'}, {resource: 'gpus'}"));
}

TEST(UpdateStrays, AFullListDropsThoseOfOtherJobsFirst) {
  Repeated<v1::Holder> found;
  for (int pid = 1; pid <= kMostNamedStrays + 2; ++pid) {
    v1::Holder& stray = *found.Add();
    stray.set_pid(pid);
    stray.set_of_other_job(pid <= kMostNamedStrays);
    stray.set_suspect(pid == kMostNamedStrays + 2);
  }
  Repeated<v1::Holder> named;
  UpdateStrays(named, found, [](const v1::Holder&) { return false; });
  ASSERT_EQ(named.size(), kMostNamedStrays);
  EXPECT_EQ(named[0].pid(), kMostNamedStrays + 2);
  EXPECT_EQ(named[1].pid(), kMostNamedStrays + 1);
}

TEST(SuspectLeftBy, TakesWhatTheJobsAccountHasStartedSinceByEitherClock) {
  const absl::Time created = absl::FromUnixSeconds(1000);
  v1::Receipt receipt;
  receipt.set_ended_by_itself(true);
  receipt.set_uid(1000);
  *receipt.mutable_start_time() = ToProto(created - absl::Seconds(5));  // The node's clock lags.
  const auto holds = [&](uint32_t uid, int seconds, bool suspect) {
    Repeated<v1::Holder> on_node;
    v1::Holder& stray = *on_node.Add();
    stray.set_uid(uid);
    stray.set_suspect(suspect);
    *stray.mutable_start_time() = ToProto(created + absl::Seconds(seconds));
    return SuspectLeftBy(receipt, {}, created, &on_node) != nullptr;
  };
  EXPECT_TRUE(holds(1000, -4, false));
  EXPECT_FALSE(holds(1000, -6, false));
  EXPECT_FALSE(holds(0, 1, false));
  EXPECT_FALSE(holds(0, 1, true));  // That is another job's suspect.
}

}  // namespace
}  // namespace allstop
