// Catches a blocking call on the main loop, in tests. Such a call costs every job its lease, and
// shows only when a disk or a server hangs.
#pragma once

#include "common/os/event_loop.h"

namespace allstop {

// If ALLSTOP_STALL_REPORTS names a file, adds a line to it whenever the main thread has been
// asleep for a second in anything but its loop's own wait, within one round of that loop. That
// lasts as long as the result.
Subscription WatchForStalls(EventLoop& loop);

}  // namespace allstop
