// A part's engine socket leads to the engine that the job came with, and sudo drops the variable
// that names it. So a shim gives each call a socket of its own, which leads where the call would
// have gone, and which lasts as long as the call.
#pragma once

#include <functional>
#include <string>

#include "agent/resources/containers/tracking.h"
#include "agent/resources/shared/shim_call.h"
#include "common/base/status.h"

namespace allstop::resources {

// Returns a value for --host. `locate` runs in another process, so the call does not wait for it.
absl::StatusOr<std::string> OpenCallSocket(const ShimCall& call,
                                           const std::function<Engine()>& locate);

}  // namespace allstop::resources
