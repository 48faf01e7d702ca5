#pragma once

#include <string>

namespace allstop::resources {

// Whether a shell's command shows that it leaves something running when it returns. That it does
// not proves nothing, since any program may.
bool Detaches(const std::string& command);

}  // namespace allstop::resources
