#pragma once

#include "agent/daemon/api/user_names.h"
#include "agent/daemon/driver/driver.h"

namespace allstop::agent {

// Makes a part of a process that is already running, with its descendants.
Subscription Adopt(Driver& driver, UserNames& names, const wire::AdoptQuestion& question,
                   const Driver::Reply& reply);

}  // namespace allstop::agent
