// Commands that a job runs over ssh on the nodes of its set.
#pragma once

#include <memory>

#include "tests/sim/machine.h"

namespace allstop::sim {

// Has a command that has just started make its calls. `ssh` is its own index among the job's, or
// kOwnCommand.
void CallSsh(World& world, Machine& machine, const Process& caller, int ssh,
             const std::shared_ptr<PartDirectory>& directory);

}  // namespace allstop::sim
