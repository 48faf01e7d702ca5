#pragma once

#include <optional>

#include "agent/daemon/driver/driver.h"

namespace allstop::agent {

// Asks the cloud over and over whether it is about to take the node away, if the config says to.
class PreemptionWatcher {
 public:
  explicit PreemptionWatcher(Driver& driver);

  // How the last look went. Unset if there has been none.
  const std::optional<absl::Status>& health() const { return health_; }

 private:
  void Look();
  void OnResult(const absl::StatusOr<std::optional<absl::Duration>>& notice);

  Driver& driver_;
  std::optional<absl::Status> health_;
  Subscription timer_;
};

}  // namespace allstop::agent
