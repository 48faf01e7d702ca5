// Processes of no job that hold a GPU, and the helper that reports and ends them.
#pragma once

#include "allstop/internal/v1/helper.pb.h"
#include "tests/sim/machine.h"

namespace allstop::sim {

// Has a daemon start the job's stray, if the leader still runs when that is due.
void MakeStray(World& world, Machine& machine, const Process& leader);

// Gives a machine that has just booted the strays that no job has started.
void AddOldStrays(World& world, Machine& machine);

wire::HelperResponse CheckGpus(World& world, Machine& machine, const wire::HelperRequest& request);

}  // namespace allstop::sim
