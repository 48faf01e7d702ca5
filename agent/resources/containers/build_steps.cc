#include "agent/resources/containers/build_steps.h"

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "agent/resources/shared/driver.h"
#include "common/os/descendants.h"
#include "common/os/proc.h"

namespace allstop::resources {
namespace {

// Each step has a runtime as its parent for as long as it lasts.
bool RunsAStep(pid_t pid, const ProcessStat& stat) {
  // Reading a command line can hang, so only those of likely processes are read.
  if (!absl::StrContains(stat.name, "run") && stat.name != "exe") return false;
  const std::string line = ReadProc(pid, "cmdline");
  return absl::StartsWith(line, "buildah-") ||
         (absl::StrContains(line, "/buildkit/") && absl::StrContains(line, "/executor/"));
}

}  // namespace

absl::Status CheckBuildSteps(ContainerSet& set) {
  const wire::TrackedResource& tracked = set.request().tracked();
  if (tracked.launches().empty()) {
    return Found(set.response(), v1::Check::GONE, "its builds have ended by themselves");
  }
  // A step may be anyone's, so no node is closed or powered off for it.
  set.response().mutable_check()->set_stranger(true);
  bool sees_engine = false;
  ASSIGN_OR_RETURN(const std::vector<pid_t> pids, ListPids());
  for (const pid_t pid : pids) {
    const ProcessStat stat = ReadProcessStat(pid).value_or(ProcessStat());
    sees_engine = sees_engine || stat.name == "dockerd" || stat.name == "podman";
    if (stat.start_ticks >= set.memory().builds_since_ticks() && RunsAStep(pid, stat)) {
      return Refused("a build was cut short, and pid ", pid, " runs a step that may be of it");
    }
  }
  if (sees_engine && !ProcHidesProcesses() &&
      tracked.resource().containers().remote_host().empty()) {
    return Found(set.response(), v1::Check::GONE, "the engine runs no step of its builds");
  }
  set.response().mutable_check()->set_permanent(true);
  return Refused("a build was cut short, and the engine's processes cannot be seen from here");
}

}  // namespace allstop::resources
