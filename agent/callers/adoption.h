#pragma once

#include "agent/callers/user_names.h"
#include "agent/driver.h"

namespace allstop::agent {

// Makes a part of a process that is already running, with its descendants.
Subscription Adopt(Driver& driver, UserNames& names, const wire::AdoptQuestion& question,
                   const Driver::Reply& reply);

}  // namespace allstop::agent
