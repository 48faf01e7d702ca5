// What an admin can do about the fallback. A request that fails has changed nothing.
#pragma once

#include <string>
#include <vector>

#include "allstop/v1/node_service.pb.h"
#include "common/base/status.h"
#include "head/core/fencing/power_watch.h"
#include "head/core/jobs/state.h"
#include "head/core/types/requests.h"

namespace allstop::head {

absl::StatusOr<Fenced> FenceNodeSet(JobState& state, PowerWatch& power, const std::string& actor,
                                    const v1::FenceNodeSetRequest& request);

absl::Status ConfirmNodeOff(JobState& state, PowerWatch& power, const std::string& actor,
                            const v1::ConfirmNodeOffRequest& request);

// Returns the sets that were waiting.
absl::StatusOr<std::vector<std::string>> ResumeFencing(JobState& state, const std::string& actor,
                                                       const v1::ResumeFencingRequest& request);

}  // namespace allstop::head
