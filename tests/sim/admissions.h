// The parts that begin on a node: those of `allstop exec`, and adopted processes.
#pragma once

#include "tests/sim/machine.h"

namespace allstop::sim {

// Asks the node's agent to admit a part of the job, as its origin says.
void RequestPart(World& world, const JobPlan& job, Machine& machine);

}  // namespace allstop::sim
