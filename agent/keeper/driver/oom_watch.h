#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <utility>

#include "common/base/time.h"
#include "common/os/cgroup.h"

namespace allstop::agent {

// Whether the kernel's OOM killer has ended a command. The kernel only counts its victims, for each
// cgroup that has the memory controller, and for the machine.
class OomWatch {
 public:
  // It has to be called every few seconds, and does nothing if it is called more often.
  void Sample(const std::optional<Cgroup>& cgroup);

  // For a command that has just ended with this status.
  bool Explains(const std::optional<Cgroup>& cgroup, int exit_code) const;

 private:
  // The first is the latest that is older than a failure takes to reach the command.
  std::deque<std::pair<BootTime, int64_t>> samples_;
};

}  // namespace allstop::agent
