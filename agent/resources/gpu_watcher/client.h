// How a helper looks at the GPUs. Both functions tell `files` whether open files are evidence here.
#pragma once

#include <string>
#include <vector>

#include "agent/resources/gpu_sources/device_files.h"
#include "agent/resources/gpu_sources/gpu.h"
#include "common/base/status.h"

namespace allstop::resources {

// The GPUs as of now, from the watcher of that name. If there is none, as on an idle node or after
// its crash, this process opens the drivers itself, and so learns nothing of who came when.
absl::StatusOr<std::vector<Gpu>> LookAtGpus(const std::string& watcher, GpuFiles& files);

// The same, but it does not wait for a watcher's driver. So the listing may be an old one, and what
// is missing from it proves nothing.
absl::StatusOr<std::vector<Gpu>> GlanceAtGpus(const std::string& watcher, GpuFiles& files);

}  // namespace allstop::resources
