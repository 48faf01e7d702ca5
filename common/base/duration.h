#pragma once

#include <string>

#include "absl/time/time.h"
#include "common/base/status.h"

namespace allstop {

// Reads "500ms", "30s", "2m", "1h30m", or a bare number of seconds. Never negative or above 100
// years.
absl::StatusOr<absl::Duration> ParseDuration(absl::string_view text);

// Rounded for reading: "0.4ms", "12ms", "1.5s", "2m5s".
std::string ShowDuration(absl::Duration duration);

}  // namespace allstop
