// What the kernel says about containers, whatever their engine does.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "common/os/process.h"

namespace allstop::resources {

struct ContainerProcesses {
  // Those that have a live thread.
  std::vector<ProcessId> members;
  // The others, which a debugger may keep from being reaped.
  std::set<pid_t> dead;
  // Podman's conmon is watching the container.
  bool monitored = false;
};

// By full id. A process counts only if the kernel ties it to that id, so the pids of an engine on
// another machine or in another PID namespace are never taken for local ones.
std::map<std::string, ContainerProcesses> FindContainerProcesses(
    const std::vector<std::string>& ids);

}  // namespace allstop::resources
