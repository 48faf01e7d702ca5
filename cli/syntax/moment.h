#pragma once

#include "absl/time/time.h"
#include "common/base/status.h"

namespace allstop {

// Reads a time that is past: how long ago ("90m"), a date with or without its time, a time of day
// (the latest one), "today" or "yesterday". Without an offset of its own it is in `zone`.
absl::StatusOr<absl::Time> ParseMoment(absl::string_view text, absl::Time now, absl::TimeZone zone);

}  // namespace allstop
