#pragma once

#include <string>

namespace allstop::resources {

// Relays the connection on standard input, which a keeper has accepted on its engine socket. The
// client is `confined` if it may be in another PID or user namespace. Returns the exit code.
int RelayForPart(const std::string& runtime_directory, bool confined);

}  // namespace allstop::resources
