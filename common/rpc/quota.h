#pragma once

#include <map>
#include <string>

#include "common/base/status.h"
#include "common/os/event_loop.h"

namespace allstop {
class Config;
}

namespace allstop::rpc {

// For each caller. The table [limits] of a daemon's config file.
struct Limits {
  static Limits Read(const Config& file);

  // Twice as many may come at once.
  int requests_per_second = 1000;
  int open_calls = 1000;
};

// Holds callers to their limits.
class Quota {
 public:
  explicit Quota(Limits limits) : limits_(limits) {}

  // The call counts as open until the subscription ends. RESOURCE_EXHAUSTED past a limit.
  absl::StatusOr<Subscription> Charge(const std::string& caller, BootTime now);

 private:
  struct Account {
    // When the caller's allowance will be whole again.
    BootTime rested_at;
    int open_calls = 0;
  };

  Limits limits_;
  std::map<std::string, Account> accounts_;
  BootTime next_sweep_;
};

}  // namespace allstop::rpc
