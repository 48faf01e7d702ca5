#pragma once

#include <string>

#include "allstop/internal/v1/caller.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/base/time.h"

namespace allstop::cli {

struct AgentPart {
  std::string runtime_directory;
  std::string node;
};

// Has this machine's agent find or make the job's part, and returns it if its keeper takes this
// account's commands. It waits until `deadline` for a part that is starting or finishing, and for
// the head as long as the agent does.
//
// CANCELLED means that the job is over, and UNAVAILABLE that no agent answers.
absl::StatusOr<AgentPart> FindAgentPart(const wire::JobOrigin& origin, BootTime deadline);

}  // namespace allstop::cli
