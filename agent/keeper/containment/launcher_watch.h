#pragma once

#include <cstdint>
#include <map>

#include "agent/keeper/core/tasks.h"
#include "common/os/process.h"

namespace allstop::agent {

// The id of the launch by a process that has got past its shim.
uint64_t LaunchIdOf(const ProcessId& process);

// Learns how such launchers end, although they are not the keeper's children.
class LauncherWatch {
 public:
  // Begins to watch those in a report's `past_shims`, and fills in its `cut_off`.
  void Update(ProcessReport& report);

  // Gives their descriptors back.
  void End() { pidfds_.clear(); }

 private:
  std::map<uint64_t, Fd> pidfds_;
};

}  // namespace allstop::agent
