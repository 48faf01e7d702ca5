#pragma once

#include "agent/daemon/driver/driver.h"

namespace allstop::agent {

// For an agent that has been told to stop, and whose loop has returned. If systemd is shutting the
// machine down, this runs the loop again until the node's parts have ended and the head knows.
// Otherwise it does nothing, since jobs outlive a restart of the agent.
void LeaveIfShuttingDown(Driver& driver);

}  // namespace allstop::agent
