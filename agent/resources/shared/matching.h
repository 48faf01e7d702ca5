// How a helper tells its keeper whether a resource that a user has named matches anything. Its
// answer has the warning of common/model/unmatched.h unless this run has found something. The
// keeper marks such a resource as `watched` until an answer comes without the warning.
#pragma once

#include "allstop/internal/v1/helper.pb.h"

namespace allstop::resources {

// Comes before the driver, so that a look that fails does not pass for a match.
void PresumeUnmatched(const wire::HelperRequest& request, wire::HelperResponse& response);

// For a driver that has found something under the resource's name, in any state and of any owner.
void NoteMatch(wire::HelperResponse& response);

// Whether the run only asks if the name matches by now. Such a run must not change the resource's
// memory or say `seen`, since the outcome depends on those.
bool OnlySeeksMatch(const wire::HelperRequest& request);

}  // namespace allstop::resources
