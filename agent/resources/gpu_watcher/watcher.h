// The watcher of GPUs. A driver takes seconds to open, and can hang or crash its caller. So one
// process keeps the drivers open for all of a node's keepers, and their helpers ask it for
// listings.
//
// The first keeper that needs it starts it, and each keeper stays connected until its part is gone.
// The watcher exits with its last connection, since a GPU cannot be reset while its driver is open.
#pragma once

#include "absl/time/time.h"
#include "common/os/fd.h"

namespace allstop::resources {

// For a hurried question, a listing that takes longer than this is not waited for.
inline constexpr absl::Duration kHurriedListing = absl::Milliseconds(100);
// The watcher takes a driver for hung after this long, and exits. A large machine without
// persistence mode can take half a minute over the first listing.
inline constexpr absl::Duration kLongestListing = absl::Seconds(20);
inline constexpr absl::Duration kLongestFirstListing = absl::Seconds(60);

// Serves the connections to `listener`. It ends the process without running destructors, since a
// thread may be stuck in a driver.
[[noreturn]] void WatchGpus(Fd listener);

}  // namespace allstop::resources
