#pragma once

#include <vector>

#include "agent/resources/containers/container_set.h"

namespace allstop::resources {

// Sends the policy's signal to the processes of each container: directly where that is allowed, and
// otherwise through the engine. The records say which it has got to before its time ran out.
void SignalPolitely(ContainerSet& set, const std::vector<Container>& containers);

}  // namespace allstop::resources
