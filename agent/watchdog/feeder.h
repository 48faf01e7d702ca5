// The process that holds the node's watchdog device. Only one process can have that open, and it
// has to outlast the agent, so it is neither the agent nor any one keeper.
#pragma once

#include <string>

namespace allstop::agent {

// `allstop-keeper --feed DIRECTORY` is that process. It inherits the open device as descriptor 3,
// and a lock on the directory of the pulses as 4.
inline constexpr char kFeederOption[] = "--feed";

// Keeps the device's timer set to the latest pulse. It stops the timer and returns once there are
// no pulses, or at SIGTERM.
int RunFeeder(const std::string& directory);

}  // namespace allstop::agent
