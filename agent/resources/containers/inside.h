// Reaching a container's processes through a shell in it, for an account that may not signal them.
#pragma once

#include <set>
#include <string>

#include "agent/resources/containers/engine.h"
#include "agent/resources/shared/wave_sender.h"

namespace allstop::resources {

// An empty `user` means the container's own.
absl::StatusOr<std::string> RunScript(const Cli& engine, const std::string& container_id,
                                      const std::string& user, const char* script,
                                      const Argv& arguments);

// It takes grep and ls in the container. With `roots`, the place has only those processes and their
// descendants. Pids are those of the container's namespace.
ProcessPlace PlaceInside(const Cli& engine, const Container& container, const std::string& user,
                         const std::set<ProcessId>& roots = {});

}  // namespace allstop::resources
