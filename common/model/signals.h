// Signals travel by name, since their numbers differ between architectures.
#pragma once

#include <string>

#include "common/base/status.h"

namespace allstop {

// Reads "TERM", "sigterm" or "15" as "TERM". Refuses signals that cannot ask a job to end.
absl::StatusOr<std::string> CanonicalSignal(absl::string_view text);

// The number of a canonical name, or SIGTERM for one that this release does not know.
int SignalNumber(absl::string_view name);

}  // namespace allstop
