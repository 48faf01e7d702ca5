// Copying the store to and from a file while no head runs on it. Both print what they have done.
#pragma once

#include <string>

#include "head/config/config.h"

namespace allstop::head {

absl::Status BackUp(const HeadConfig& config, const std::string& path);

// A store that has records is an error without `replace`, and with it is kept in the state
// directory.
absl::Status Restore(const HeadConfig& config, const std::string& path, bool replace);

}  // namespace allstop::head
