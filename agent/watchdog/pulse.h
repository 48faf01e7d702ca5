// How the agent and the keepers keep the node's watchdog from resetting it.
//
// While its set is armed, each has a file in one directory, which holds the time until which the
// process counts as running. The node is reset once there are such files and all of their times
// have passed. A process that leaves in good order removes its file.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "common/base/time.h"
#include "common/model/lease_watch.h"
#include "common/os/event_loop.h"

namespace allstop::agent {

class Pulse {
 public:
  // With an empty `directory`, it does nothing. That has to be in memory, since the loop writes
  // there.
  Pulse(EventLoop& loop, const std::string& directory, const std::string& name)
      : loop_(loop), path_(directory.empty() ? "" : directory + "/" + name) {}

  // For each round of the loop. Returns whether it has renewed the file.
  bool Beat(const LeaseWatch& lease, bool even_if_unarmed = false);
  void End();

 private:
  EventLoop& loop_;
  const std::string path_;
  // An earlier process of this name may have left the file.
  bool may_exist_ = true;
  BootTime next_beat_;
  Subscription timer_;
};

// The latest time in the directory's files. Unset if there are none.
std::optional<BootTime> LatestPulse(const std::string& directory);

// For those of processes that were killed. Returns how many are left.
size_t RemovePulsesBefore(const std::string& directory, BootTime time);

}  // namespace allstop::agent
