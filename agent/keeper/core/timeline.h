// The receipt's account of the grace.
#pragma once

#include "absl/time/time.h"
#include "allstop/v1/job.pb.h"

namespace allstop::agent {

inline constexpr int kMostProcessesInMoment = 8;

// Joins it to the last one if the two are alike and close in time. Past a limit it is dropped.
void AddMoment(v1::Moment moment, absl::Time time, v1::Receipt& receipt);

}  // namespace allstop::agent
