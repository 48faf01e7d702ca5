// Where keepers and helpers find the watcher of GPUs (agent/resources/gpu_watcher/watcher.h).
//
// Its socket is an abstract one. So no disk can hold up a keeper that connects, only one of several
// keepers can make it, and it ends with the watcher.
#pragma once

#include <string>

#include "common/base/status.h"
#include "common/os/fd.h"

namespace allstop::agent {

// Refuses a socket that another account has made, since a watcher's word is evidence.
absl::StatusOr<Fd> ConnectToGpuWatcher(const std::string& name);

// Fails if there is a watcher. The result is for the standard input of `allstop-helper watch`.
absl::StatusOr<Fd> ListenAsGpuWatcher(const std::string& name);

}  // namespace allstop::agent
