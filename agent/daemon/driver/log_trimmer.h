#pragma once

#include "agent/daemon/driver/driver.h"
#include "agent/logs/log_budget.h"

namespace allstop::agent {

// Keepers keep the logs within their budget as they write. This tells them the limit, and does the
// same while no job writes. The disk is touched only from other threads.
class LogTrimmer {
 public:
  // It has to last until the process exits.
  explicit LogTrimmer(Driver& driver) : driver_(driver), budget_(driver.config().state_dir) {
    Trim();
  }

 private:
  void Trim();

  Driver& driver_;
  LogBudget budget_;
  Subscription timer_;
};

}  // namespace allstop::agent
