#include "common/base/aging_clock.h"

#include "gtest/gtest.h"

namespace allstop {
namespace {

constexpr absl::Duration kDay = absl::Hours(24);
constexpr absl::Duration kAge = absl::Hours(24 * 30);

class Aging : public ::testing::Test {
 protected:
  // Lets `span` pass with the wall clock off by `error`, and returns the stamp of its end.
  absl::Time Pass(absl::Duration span, absl::Duration error = {}) {
    clock_.Advance({boot_, TrueTime() + error});
    boot_ += span;
    clock_.Advance({boot_, TrueTime() + error});
    return TrueTime() + error;
  }

  absl::Time TrueTime() const { return absl::FromUnixSeconds(1'800'000'000) + boot_; }
  bool IsOld(absl::Time stamp) const { return stamp <= clock_.Cutoff(kAge); }

  BootTime boot_ = absl::Hours(100);
  AgingClock clock_;
};

TEST_F(Aging, BelievesTheClockThatItFindsOnlyAfterAWhile) {
  const absl::Time old = TrueTime() - kAge;
  Pass(AgingClock::kProbation / 2);
  EXPECT_FALSE(IsOld(old));
  Pass(AgingClock::kProbation / 2);
  EXPECT_EQ(clock_.Cutoff(kAge), TrueTime() - kAge);
}

TEST_F(Aging, IsNotHurriedByAClockThatIsAhead) {
  const absl::Time stamp = Pass(kDay);
  Pass(29 * kDay, 31 * kDay);
  EXPECT_FALSE(IsOld(stamp));
  Pass(kDay, 31 * kDay);
  EXPECT_TRUE(IsOld(stamp));
  // A setting that has lasted for the whole age is the clock's own.
  const absl::Time now = Pass(kDay, 31 * kDay);
  EXPECT_EQ(clock_.Cutoff(kAge), now - kAge);
}

TEST_F(Aging, KeepsWhatWasStampedWhileTheClockWasBehind) {
  Pass(kDay);
  const absl::Time stamp = Pass(absl::Seconds(5), -400 * kDay);
  Pass(29 * kDay);
  EXPECT_FALSE(IsOld(stamp));
  Pass(kDay);
  EXPECT_TRUE(IsOld(stamp));
}

TEST_F(Aging, RemembersTheLowestOfVeryManySettings) {
  const absl::Time stamp = Pass(kDay);
  for (int step = 1; step <= 1000; ++step) Pass(absl::Seconds(1), step * kDay);
  EXPECT_FALSE(IsOld(stamp));
}

}  // namespace
}  // namespace allstop
