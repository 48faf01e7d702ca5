// A cloud's warning that it is about to take this machine away.
#pragma once

#include <memory>
#include <optional>

#include "absl/time/time.h"
#include "common/base/status.h"

namespace allstop {
class Config;
}

namespace allstop::power {

// For one thread at a time.
class PreemptionSource {
 public:
  virtual ~PreemptionSource();

  // One look. Blocks for at most a few seconds. nullopt = no notice; otherwise the time left until
  // the machine goes (never negative). An error is not a notice.
  virtual absl::StatusOr<std::optional<absl::Duration>> Poll() = 0;
};

// Reads the keys `cloud` and `url`. Errors are noted in `table`, and the result must not be used
// unless Config::Finish succeeds.
std::shared_ptr<PreemptionSource> ReadPreemptionSource(const Config& table);

}  // namespace allstop::power
