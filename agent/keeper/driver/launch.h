// What the start of a command needs from the user database and the disk. Either may hang, so the
// plan is made on a thread of its own.
#pragma once

#include <string>
#include <vector>

#include "agent/logs/log_files.h"
#include "allstop/internal/v1/helper.pb.h"
#include "allstop/internal/v1/keeper.pb.h"
#include "common/base/protos.h"
#include "common/os/subprocess.h"

namespace allstop::agent {

struct LaunchPlan {
  SpawnOptions options;
  // The programs on the command's PATH that get shims.
  std::vector<std::string> shims;
  std::vector<LogWriter> logs;
  // The command's standard output and error.
  std::vector<Fd> log_ends;
};

absl::StatusOr<LaunchPlan> PlanLaunch(const wire::KeeperSetup& setup);

absl::StatusOr<std::vector<LogWriter>> OpenLogs(const wire::KeeperSetup& setup);

// The command's account and exec context, for the programs that stop the part's resources.
wire::TrackedResources DescribeJob(const SpawnOptions& options);

}  // namespace allstop::agent
