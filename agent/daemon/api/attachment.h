#pragma once

#include "agent/daemon/driver/driver.h"

namespace allstop::agent {

// Gives resources to the keeper of this node's part, as soon as it has started. A request without
// any is answered at once.
Subscription AttachToPart(Driver& driver, const v1::AttachResourcesRequest& request,
                          const Driver::Reply& reply);

}  // namespace allstop::agent
