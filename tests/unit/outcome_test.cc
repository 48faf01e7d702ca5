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

TEST(UpdateStrays, AFullListKeepsItsSuspects) {
  Repeated<v1::Holder> found;
  for (int pid = 1; pid <= kMostNamedStrays + 2; ++pid) {
    v1::Holder& stray = *found.Add();
    stray.set_pid(pid);
    stray.set_suspect(pid == kMostNamedStrays + 2);
  }
  Repeated<v1::Holder> named;
  UpdateStrays(named, found, [](const v1::Holder&) { return false; });
  ASSERT_EQ(named.size(), kMostNamedStrays);
  EXPECT_EQ(named[0].pid(), kMostNamedStrays + 2);
  EXPECT_EQ(named[1].pid(), 1);
}

}  // namespace
}  // namespace allstop
