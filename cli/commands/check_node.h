#pragma once

#include <string>
#include <vector>

#include "allstop/v1/job.pb.h"
#include "cli/commands/commands.h"

namespace allstop::cli {

struct CheckNodeOptions {
  bool kill = false;
  // Overrides the default.
  v1::StopPolicy stop_policy;
  absl::Duration kill_timeout = absl::Seconds(60);
  // Slurm gives a health check a minute, and a driver can take half of that to start.
  absl::Duration timeout = absl::Seconds(45);
  std::vector<std::string> allowed;
};

// `allstop check`. It needs no head, agent or config file.
Result CheckNode(const CheckNodeOptions& options, bool json);

}  // namespace allstop::cli
