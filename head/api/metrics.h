#pragma once

#include <string>

#include "head/driver/driver.h"

namespace allstop::head {

// Serves the metrics of docs/guides/monitoring.md, unless `listen` is empty.
absl::StatusOr<Subscription> ServeMetrics(Driver& driver, const std::string& listen);

}  // namespace allstop::head
