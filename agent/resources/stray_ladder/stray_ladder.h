#pragma once

#include <vector>

#include "allstop/internal/v1/devices.pb.h"
#include "allstop/v1/job.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/os/process.h"

namespace allstop::resources {

// What one step has done. Each process counts once for each rung.
struct StrayStep {
  int signalled_count = 0;
  int killed_count = 0;
  // The first refusal of a signal. The other processes have been signalled all the same.
  absl::Status status;
};

// Takes processes that belong to no job one step along the ladder, without waiting. The caller
// looks again and repeats it. Each process gets the polite signal once, and is killed
// when its grace is over. No other process is
// signalled, not even one that has taken over a pid.
StrayStep StepStrayLadder(const std::vector<ProcessId>& strays, const v1::StopPolicy& policy,
                          wire::StrayLadder& ladder);

}  // namespace allstop::resources
