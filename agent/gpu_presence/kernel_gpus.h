// The GPUs and accelerators whose users the kernel itself accounts for: those of its DRM and accel
// drivers, and those of AMD's compute driver, KFD. NVIDIA's driver is neither.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace allstop::agent {

inline constexpr char kKfdDirectory[] = "/sys/class/kfd/kfd";

// A whole device, or one partition of an AMD GPU.
struct KernelGpu {
  // On the PCI bus. A partition has its number in place of the function.
  std::string address;
  // KFD's name for it, or empty.
  std::string kfd_id;
  // The device numbers of the file that programs work through (renderDN or accelN), and of the one
  // that a display server opens (cardN). Zero if there is none.
  dev_t render_node = 0;
  dev_t primary_node = 0;
  // It has a socket for a monitor, and one is plugged in.
  bool has_outputs = false;
  bool has_monitor = false;
};

// In the order of their addresses. Left out are those that the census leaves out, and those that a
// container or a cgroup keeps from this process.
std::vector<KernelGpu> FindKernelGpus();

}  // namespace allstop::agent
