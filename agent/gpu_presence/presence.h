#pragma once

namespace allstop::agent {

// Whether there may be GPUs for allstop-helper to look at. It only looks for files, and so takes no
// longer than a failed look-up of a library.
bool MayHaveGpus();

}  // namespace allstop::agent
