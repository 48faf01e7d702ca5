#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "agent/keeper/core/tasks.h"
#include "common/os/process.h"

namespace allstop::agent {

// The id of the launch by a process that has got past its shim.
uint64_t LaunchIdOf(const ProcessId& process);

// Learns how such launchers end, although they are not the keeper's children.
class LauncherWatch {
 public:
  // Begins to watch those in a report's `past_shims`, and fills in its `cut_off`. A launcher whose
  // status cannot be learnt is among those.
  void Update(ProcessReport& report);

  // Gives their descriptors back.
  void End() { watched_.clear(); }

 private:
  struct Launcher {
    std::string program;
    Fd pidfd;
  };

  // By the id of its launch.
  std::map<uint64_t, Launcher> watched_;
};

}  // namespace allstop::agent
