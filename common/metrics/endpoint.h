#pragma once

#include <functional>
#include <string>

#include "common/base/status.h"
#include "common/metrics/page.h"
#include "common/os/event_loop.h"

namespace allstop::metrics {

// Answers GET /metrics at `listen` until the subscription ends, which must not happen while `loop`
// runs. The HTTP server has a thread of its own, so only `collect` runs on `loop`: once for all the
// scrapers that are waiting, and seldom enough to take a small share of the loop's time.
absl::StatusOr<Subscription> Serve(EventLoop& loop, const std::string& listen,
                                   std::function<void(Page&)> collect);

}  // namespace allstop::metrics
