// A part that holds a job's commands on a machine where no agent does. Its keeper has a lease,
// which the near side renews, so it ends by itself if that side is gone for good.
#pragma once

#include <string>

#include "allstop/internal/v1/ssh.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"

namespace allstop::cli {

// Returns the runtime directory of the running part with this key, after making one if need be.
absl::StatusOr<std::string> OpenStandalonePart(const wire::JobOrigin& origin,
                                               const std::string& key);

// Passes the request's order on, and replaces a keeper that has died. After an order to stop, it
// waits a moment for the outcome.
absl::Status OrderStandalonePart(const wire::FarRequest& request, wire::FarAnswer& answer);

}  // namespace allstop::cli
