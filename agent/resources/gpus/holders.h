#pragma once

#include "agent/resources/claims/holder.h"
#include "common/base/status.h"

namespace allstop::resources {

// Adds the users of all GPUs to `listing`, and the GPUs whose users cannot be seen.
absl::Status ListGpuHolders(const wire::HolderSearch& search, wire::HolderListing& listing);

}  // namespace allstop::resources
