// Events that reach the head's core in one round, before its effects are taken. A transcript cannot
// show these, since it lets the core come to rest after each command.
#include <optional>
#include <set>
#include <string>

#include "common/base/version.h"
#include "gtest/gtest.h"
#include "head/core/core.h"

namespace allstop::head {
namespace {

// A fenced node whose provider has just said that it is on.
class HeadRound : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(core_.Load({}, "store").ok());
    v1::CreateNodeSetRequest create;
    v1::NodeSet& set = *create.mutable_node_set();
    set.set_name("set");
    set.set_provider("cloud");
    set.mutable_policy()->set_action(v1::FallbackPolicy::STOP);
    set.add_members()->set_name("node");
    ASSERT_TRUE(core_.CreateNodeSet("admin", create).ok());
    Call(1, "first boot");
    core_.OnLinkClosed(1);

    v1::FenceNodeSetRequest fence;
    fence.set_name("set");
    ASSERT_TRUE(core_.FenceNodeSet("admin", fence).ok());
    core_.Tick();
    const std::optional<PowerCall> look = TakeCall(PowerCall::Kind::kDescribe);
    ASSERT_TRUE(look.has_value());
    core_.OnDescribed(look.value_or(PowerCall()), {power::Instance{v1::Node::ON}});
  }

  void Call(LinkId link, const std::string& boot_id) {
    wire::LinkRequest message;
    wire::Hello& hello = *message.mutable_hello();
    *hello.mutable_version() = OwnVersion();
    hello.set_node("node");
    hello.set_store_id("store");
    hello.mutable_incarnation()->set_boot_id(boot_id);
    hello.mutable_incarnation()->set_state_id("state");
    core_.OnLinkMessage(link, "node", message);
  }

  std::optional<PowerCall> TakeCall(PowerCall::Kind kind) {
    const Effects effects = core_.TakeEffects();
    if (effects.write) core_.OnWritten(absl::OkStatus());
    for (const PowerCall& call : effects.power_calls) {
      if (call.kind == kind) return call;
    }
    return std::nullopt;
  }

  Core core_{Settings{.providers = {"cloud"}}};
};

TEST_F(HeadRound, AFencedNodeThatIsOnIsPoweredOff) {
  EXPECT_TRUE(TakeCall(PowerCall::Kind::kPowerOff).has_value());
}

TEST_F(HeadRound, ANewBootTakesBackAPowerOffThatHasYetToLeave) {
  Call(2, "second boot");
  EXPECT_FALSE(TakeCall(PowerCall::Kind::kPowerOff).has_value());
}

TEST(ProviderChecks, TheNodesOfALargeSetTakeTurns) {
  Core core{Settings{.providers = {"cloud"}, .provider_check_interval = absl::Seconds(5)}};
  ASSERT_TRUE(core.Load({}, "store").ok());
  v1::CreateNodeSetRequest create;
  v1::NodeSet& set = *create.mutable_node_set();
  set.set_name("set");
  set.set_provider("cloud");
  set.mutable_policy()->set_action(v1::FallbackPolicy::STOP);
  for (int i = 0; i < 1000; ++i) set.add_members()->set_name(absl::StrCat("n", i));
  ASSERT_TRUE(core.CreateNodeSet("admin", create).ok());

  std::set<std::string> checked;
  for (BootTime now; now < absl::Seconds(16); now += AwakeClock::kTick) {
    core.SetTime({.boot = now, .wall = absl::UnixEpoch() + now});
    core.Tick();
    const Effects effects = core.TakeEffects();
    if (effects.write) core.OnWritten(absl::OkStatus());
    for (const PowerCall& call : effects.power_calls) {
      if (call.kind != PowerCall::Kind::kCheck) continue;
      EXPECT_LE(call.nodes.size(), 256);
      checked.insert(call.nodes.begin(), call.nodes.end());
      core.OnChecked(call, std::vector(call.nodes.size(), absl::OkStatus()));
    }
  }
  EXPECT_EQ(checked.size(), 1000);
}

}  // namespace
}  // namespace allstop::head
