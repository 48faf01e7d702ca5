#pragma once

#include <set>
#include <string>
#include <vector>

#include "agent/daemon/driver/driver.h"
#include "common/base/aging_clock.h"

namespace allstop::agent {

// Shelves finished parts, and removes the logs and receipts of those that have been gone for longer
// than the retention. What is left of a record still keeps its part from starting.
class Sweeper {
 public:
  explicit Sweeper(Driver& driver);

 private:
  void OnTimer();
  void Sweep();
  void OnRemoved(const std::vector<std::string>& job_ids);

  Driver& driver_;
  AgingClock clock_;
  Subscription readings_;
  Subscription timer_;
  BootTime next_sweep_;
  // Parts whose files could not be removed wait for the next sweep, so that the others get a turn.
  std::set<std::string> tried_;
};

}  // namespace allstop::agent
