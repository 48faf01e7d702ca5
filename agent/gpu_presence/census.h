// The GPUs on the machine's bus, whatever their drivers say. A list of users proves a node free
// only if it covers all of them.
#pragma once

#include <string>
#include <vector>

namespace allstop::agent {

struct GpuCensus {
  int nvidia = 0;
  // Other makers' GPUs and accelerators, each as a PCI address or a device file.
  std::vector<std::string> others;
};

// Leaves out what only drives a console: a server's or a VM's display, and Intel's built-in one.
GpuCensus CountGpus();

// Whether the PCI device at `address` is among the census's `others`.
bool IsAnotherMakersGpu(const std::string& address);

}  // namespace allstop::agent
