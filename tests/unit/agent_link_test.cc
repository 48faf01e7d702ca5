#include "agent/daemon/core/core.h"
#include "agent/daemon/core/link.h"
#include "common/base/version.h"
#include "gmock/gmock.h"

namespace allstop::agent {
namespace {

// An agent that is started afresh, on the same store, for each head that it meets.
class AgentLink : public testing::Test {
 protected:
  bool Follows(int64_t epoch) {
    State state{.settings = {.node = "node1", .boot_id = "boot"}};
    now_ += absl::Seconds(1);
    SetTime(state, {.boot = now_});
    EXPECT_TRUE(LoadRecords(state, records_, "state").ok());
    Recover(state, {});
    EXPECT_TRUE(Settle(state).dial.has_value());

    wire::LinkResponse message;
    wire::Welcome& welcome = *message.mutable_welcome();
    *welcome.mutable_version() = OwnVersion();
    welcome.set_store_id("store");
    welcome.set_epoch(epoch);
    *welcome.mutable_renewal()->mutable_echo() = ToProto(now_);
    OnHeadMessage(state, message);
    const bool hung_up = Settle(state).hang_up;
    EXPECT_EQ(FromProto(state.lease.lease()->renewed_at()) == now_, !hung_up);
    return !hung_up;
  }

 private:
  Effects Settle(State& state) {
    Effects effects = TakeEffects(state);
    if (!effects.write) return effects;
    for (const auto& [key, value] : *effects.write) records_[key] = value.value_or("");
    OnWritten(state, absl::OkStatus());
    return effects;
  }

  BootTime now_ = absl::Seconds(100);
  Records records_;
};

TEST_F(AgentLink, RefusesALowerEpochThanItHasEverFollowed) {
  EXPECT_TRUE(Follows(5));
  EXPECT_FALSE(Follows(4));
  EXPECT_TRUE(Follows(5));
  EXPECT_TRUE(Follows(7));
  EXPECT_FALSE(Follows(5));
}

}  // namespace
}  // namespace allstop::agent
