#pragma once

#include "agent/daemon/driver/driver.h"

namespace allstop::agent {

// Has the keeper of this node's part send a signal that does not end the job.
Subscription SendNotice(Driver& driver, const v1::SignalJobRequest& request,
                        const Driver::Reply& reply);

}  // namespace allstop::agent
