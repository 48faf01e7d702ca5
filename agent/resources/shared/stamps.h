// Times that a helper leaves for its next run: milliseconds since boot, and 0 for never.
#pragma once

#include <cstdint>

#include "common/os/system.h"

namespace allstop::resources {

inline int64_t Stamp() { return absl::ToInt64Milliseconds(BootNow()); }

// A stamp in the future is from before a reboot.
inline absl::Duration Since(int64_t stamp) {
  const int64_t now = Stamp();
  return stamp == 0 || stamp > now ? absl::InfiniteDuration() : absl::Milliseconds(now - stamp);
}

}  // namespace allstop::resources
