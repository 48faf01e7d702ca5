// What is kept of finished jobs.
#pragma once

#include "head/core/jobs/state.h"

namespace allstop::head {

// Drops the long commands and labels of an owner's oldest finished jobs, once it has too many.
void TrimFinishedJobs(JobState& state);

// Shelves final jobs. One that ended longer ago than the retention keeps only what says how it
// ended, so its id stays taken, and a late cancel or wait still gets the truth.
void RetireJobs(JobState& state);

}  // namespace allstop::head
