#pragma once

#include "agent/daemon/driver/driver.h"
#include "agent/daemon/driver/preemption_watcher.h"

namespace allstop::agent {

// Serves the metrics of docs/guides/monitoring.md, if the config asks for them.
absl::StatusOr<Subscription> ServeMetrics(Driver& driver, const PreemptionWatcher& preemption);

}  // namespace allstop::agent
