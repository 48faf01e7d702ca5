// The GPUs that the kernel shows, whatever NVIDIA's library says. That library's list of users
// proves a node free only if it covers all of them.
#pragma once

#include <string>
#include <vector>

namespace allstop::resources {

struct GpuCensus {
  int nvidia = 0;
  // Other makers' GPUs and accelerators, each as a PCI address or a device file.
  std::vector<std::string> others;
};

// Leaves out what only drives a console: a server's or a VM's display, and Intel's built-in one.
GpuCensus CountGpus();

}  // namespace allstop::resources
