#pragma once

namespace allstop::agent {

// Whether there may be GPUs for allstop-helper to look at. It only looks at files, and opens
// neither a library nor a device.
bool MayHaveGpus();

}  // namespace allstop::agent
