// `--attempt`, for `run` and `exec`: one job for each try at the same work.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "allstop/v1/job.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/base/time.h"

namespace allstop::cli {

struct AttemptOptions {
  // Unset for a job that is no attempt.
  std::optional<int> number;
  // Go on to higher numbers while they are used up.
  bool next = false;
  // For the earlier attempt to be gone.
  absl::Duration timeout = absl::Minutes(10);
};

// Calls `start`, which reads `job_id` and `spec`. For an attempt, it changes those first, and
// repeats the call until the earlier attempt is gone. Every node of an attempt tries the same ids
// in the same order, so they all end up in one job.
absl::Status StartAttempt(const AttemptOptions& options, std::string& job_id, v1::JobSpec& spec,
                          const std::function<absl::Status()>& start,
                          const std::function<absl::Status(absl::Duration)>& sleep);

}  // namespace allstop::cli
