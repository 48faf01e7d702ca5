#pragma once

#include <string>

#include "common/base/status.h"
#include "common/model/names.h"

namespace allstop {

// Shakes hands with a server, and returns the certificate of its chain that has the pin. That says
// nothing yet about the server: only a connection that is verified against the result does.
// UNAVAILABLE if nothing answers.
absl::StatusOr<std::string> FetchPinnedCa(const Address& server, const std::string& pin);

}  // namespace allstop
