// Where a tracked resource came from.
#pragma once

#include <algorithm>
#include <string>

#include "allstop/internal/v1/helper.pb.h"
#include "common/base/protos.h"
#include "common/model/resources.h"

namespace allstop {

// Set for hooks. A shim keeps it, so that what a hook makes is told from what the job has made.
inline constexpr char kHookVariable[] = "ALLSTOP_HOOK";

inline bool IsMadeByHook(const wire::TrackedResource& tracked) {
  return std::ranges::any_of(tracked.exec_context().environment(), [](const std::string& variable) {
    return variable.substr(0, variable.find('=')) == kHookVariable;
  });
}

// Whether a user has named it to this part. Any other comes from a shim or an inner part, which has
// already tried whether it can be reached.
inline bool IsNamedByHand(const wire::TrackedResource& tracked) {
  return tracked.program().empty() && !tracked.has_inner_part();
}

// Whether a helper has to accept it, and to tell the parts around this one, before it counts.
inline bool NeedsFirstLook(const wire::TrackedResource& tracked) {
  return IsNamedByHand(tracked) ||
         (TraitsOf(tracked.resource()).for_innermost_part && !tracked.has_inner_part());
}

}  // namespace allstop
