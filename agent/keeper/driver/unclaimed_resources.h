#pragma once

#include <vector>

#include "allstop/internal/v1/helper.pb.h"
#include "common/base/protos.h"

namespace allstop::agent {

// The checks that every part gets on this node without asking for them.
//
// If the part has no process yet, their memory notes this moment. A check can then tell what was
// leaked before the part, and the part's start does not have to wait for a helper.
std::vector<wire::TrackedResource> UnclaimedResources(bool before_first_process);

}  // namespace allstop::agent
