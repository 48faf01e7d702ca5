#pragma once

#include <string>
#include <vector>

#include "agent/resources/containers/container_set.h"

namespace allstop::resources {

// Fills in the check, from what the kernel shows and from `containers`, the engine's latest list.
// `trouble` is for the detail, in case some are alive.
absl::Status JudgeContainers(ContainerSet& set,
                             const absl::StatusOr<std::vector<Container>>& containers,
                             std::string trouble);

}  // namespace allstop::resources
