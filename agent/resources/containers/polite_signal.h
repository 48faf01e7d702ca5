#pragma once

#include <vector>

#include "agent/resources/containers/container_set.h"

namespace allstop::resources {

// Sends the policy's signal to the processes of each container: directly where that is allowed, and
// otherwise through the engine. The records say which it has got to before its time ran out.
void SignalPolitely(ContainerSet& set, const std::vector<Container>& containers);

// For the rung NOTIFY.
absl::Status NotifyContainers(ContainerSet& set, const std::vector<Container>& containers);

// A container that the job has both named and made through a shim is tracked twice. So that it gets
// a signal only once, that is left to the resource which the shim has attached.
bool IsSignalledByAnother(const ContainerSet& set, const Container& container);

}  // namespace allstop::resources
