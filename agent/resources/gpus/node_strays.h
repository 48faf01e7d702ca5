#pragma once

#include "allstop/internal/v1/devices.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"

namespace allstop::resources {

// Adds the node's strays to `listing`, for its agent's heartbeats.
absl::Status ListStrays(const wire::HolderSearch& search, wire::HolderListing& listing);

}  // namespace allstop::resources
