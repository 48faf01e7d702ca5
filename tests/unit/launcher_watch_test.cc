#include "agent/keeper/containment/launcher_watch.h"

#include <poll.h>

#include "common/os/subprocess.h"
#include "gmock/gmock.h"

namespace allstop::agent {
namespace {

// Whether a launcher that runs this script counts as cut off. Unless it is `watched_in_time`, it
// has been reaped before the watch begins, so that no kernel tells its status.
bool IsCutOff(const std::string& script, bool watched_in_time) {
  const Child launcher = *Child::Spawn({.argv = {"sh", "-c", script}});
  ProcessReport found;
  found.past_shims["ssh"].Add()->set_id(LaunchIdOf(IdOf(launcher.pid()).value_or(ProcessId())));
  pollfd exit{.fd = launcher.pidfd().get(), .events = POLLIN};
  poll(&exit, 1, -1);
  if (!watched_in_time) launcher.Wait();

  LauncherWatch watch;
  watch.Update(found);
  ProcessReport next;
  watch.Update(next);
  if (watched_in_time) launcher.Wait();
  return !next.cut_off.empty();
}

TEST(LauncherWatch, OnlyAKnownStatusIsAReturn) {
  EXPECT_FALSE(IsCutOff("exit 1", /*watched_in_time=*/true));
  EXPECT_TRUE(IsCutOff("exit 255", /*watched_in_time=*/true));
  EXPECT_TRUE(IsCutOff("exit 0", /*watched_in_time=*/false));
}

}  // namespace
}  // namespace allstop::agent
