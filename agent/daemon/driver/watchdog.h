#pragma once

#include <optional>
#include <string>

#include "agent/daemon/driver/driver.h"
#include "agent/watchdog/pulse.h"
#include "common/base/status.h"
#include "common/os/subprocess.h"

namespace allstop::agent {

// The agent's part in the node's watchdog, if the config file has one: it gives its own pulse, and
// sees to it that the device has a feeder while the set is armed.
class Watchdog {
 public:
  explicit Watchdog(Driver& driver);

  // An agent that is stopped on purpose is no reason for a reset, and neither is a slow shutdown.
  void OnStop();

  // Whether the device can be used, as far as is known without starting its timer. Unset without a
  // watchdog.
  std::optional<absl::Status> health() const;

 private:
  void Tend();
  absl::Status StartFeederIfNone();

  Driver& driver_;
  const std::string directory_;
  Pulse pulse_;
  // A keeper that is killed leaves its pulse behind, which must not become the last one.
  bool others_beat_ = false;
  absl::Status error_;
  std::optional<Child> feeder_;
  Subscription feeder_watch_;
  Subscription observer_;
};

}  // namespace allstop::agent
