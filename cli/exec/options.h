#pragma once

#include <optional>
#include <string>

#include "allstop/v1/job.pb.h"
#include "cli/commands/attempts.h"
#include "common/base/protos.h"
#include "common/os/subprocess.h"

namespace allstop::cli {

struct ExecOptions {
  std::string job_id;
  v1::JobSpec spec;
  AttemptOptions attempt;
  Repeated<v1::Resource> resources;
  Argv command;
  bool standalone = false;
  // For `standalone` only.
  std::string containment;
  std::optional<absl::Duration> kill_timeout;
};

}  // namespace allstop::cli
