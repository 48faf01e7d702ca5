// Each opening of a DRM or accel device makes a client, and /proc/PID/fdinfo has the driver's
// account of it. The kernel's Documentation/gpu/drm-usage-stats.rst gives the format.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"

namespace allstop::resources {

// Every key is optional, and older kernels have none.
struct DrmClient {
  // The same for all descriptors of one client, in whatever process.
  std::string id;
  // In the device's own memory, or for a device without any, in the machine's.
  std::optional<int64_t> bytes;
  // In both.
  int64_t all_bytes = 0;
  // It has had time on an engine that computes, and on one for pictures or video.
  bool computes = false;
  bool draws = false;
};

DrmClient ParseDrmClient(absl::string_view fdinfo);

}  // namespace allstop::resources
