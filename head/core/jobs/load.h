#pragma once

#include "common/base/status.h"
#include "common/model/records.h"
#include "head/core/jobs/state.h"

namespace allstop::head {

// The sets and nodes have to be loaded first.
absl::Status LoadJobs(JobState& state, const Records& records);

}  // namespace allstop::head
