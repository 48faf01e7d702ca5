#pragma once

#include <string>

namespace allstop {

// What follows the last slash, or all of it.
inline std::string BaseName(const std::string& path) { return path.substr(path.rfind('/') + 1); }

}  // namespace allstop
