#pragma once

#include "agent/resources/shared/shim_call.h"
#include "common/base/status.h"

namespace allstop::resources {

// In a tracked resource's environment: the FarRequest, as a word, that names its part.
inline constexpr char kFarPartVariable[] = "ALLSTOP_FAR_PART";

// Asks the far machine for a part, tells the keeper of it, and has the command run in that part.
// The command goes to a machine without Allstop exactly as it was given.
absl::Status ShimSsh(ShimCall& call);

}  // namespace allstop::resources
