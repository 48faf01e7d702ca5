#include <unistd.h>

#include <csignal>

#include "absl/time/clock.h"
#include "agent/resources/ray/processes.h"
#include "common/os/descendants.h"
#include "common/os/proc.h"
#include "common/os/subprocess.h"
#include "gmock/gmock.h"
#include "tests/unit/scratch.h"

namespace allstop::resources {
namespace {

// What a probe says of a raylet whose only worker has this environment.
std::string DoubtAboutWorkerWith(const std::string& environment) {
  const Scratch scratch;
  const std::string raylet = scratch.path() + "/raylet";
  EXPECT_EQ(symlink("/bin/sh", raylet.c_str()), 0);
  const std::string script = "env -i " + environment + " sleep 600; :";
  const Child child =
      *Child::Spawn({.argv = {raylet, "-c", script, "--node_id=" + scratch.path()}});
  std::vector<pid_t> workers;
  while (workers.empty() || ReadProc(workers[0], "comm") != "sleep\n" ||
         ReadProc(workers[0], "cmdline").empty()) {
    absl::SleepFor(absl::Milliseconds(1));
    workers = ChildrenOf(child.pid());
  }
  wire::RayOrder order;
  order.set_node_id(scratch.path());
  order.set_start_time(absl::ToUnixMillis(absl::Now()));
  const wire::RayReport report = CarryOut(order);
  kill(workers[0], SIGKILL);
  child.Wait();
  return report.doubt();
}

// A worker that hangs in its exit has lost its memory, and so its environment, but not its GPU.
TEST(RayProcesses, AWorkerWithoutAnEnvironmentMayBeTheJobs) {
  EXPECT_THAT(DoubtAboutWorkerWith(""), testing::HasSubstr("may be the job's"));
  EXPECT_EQ(DoubtAboutWorkerWith("HOME=/"), "");
}

}  // namespace
}  // namespace allstop::resources
