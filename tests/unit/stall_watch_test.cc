#include "common/os/stall_watch.h"

#include <cstdlib>

#include "absl/time/clock.h"
#include "common/os/files.h"
#include "common/os/system.h"
#include "gmock/gmock.h"
#include "tests/unit/scratch.h"

namespace allstop {
namespace {

TEST(StallWatch, ReportsABlockingCallButNotAnIdleLoop) {
  const Scratch scratch;
  const std::string path = scratch.path() + "/stalls";
  setenv("ALLSTOP_STALL_REPORTS", path.c_str(), /*replace=*/1);
  EventLoop loop;
  const Subscription watch = WatchForStalls(loop);
  unsetenv("ALLSTOP_STALL_REPORTS");

  const Subscription idle = loop.After(absl::Milliseconds(1600), [&] {
    EXPECT_FALSE(Exists(path));
    const BootTime give_up = BootNow() + absl::Seconds(30);
    while (ReadFile(path).value_or("").empty() && BootNow() < give_up) {
      absl::SleepFor(absl::Milliseconds(500));
    }
    loop.Stop();
  });
  loop.Run();
  EXPECT_THAT(ReadFile(path).value_or(""), testing::HasSubstr("unit_tests blocks in system call"));
}

}  // namespace
}  // namespace allstop
