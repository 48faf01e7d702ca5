#pragma once

#include <vector>

#include "agent/resources/gpu_sources/gpu.h"
#include "allstop/internal/v1/devices.pb.h"
#include "common/base/status.h"

namespace allstop::resources {

wire::GpuListing ToListing(const absl::StatusOr<std::vector<Gpu>>& gpus);
absl::StatusOr<std::vector<Gpu>> FromListing(const wire::GpuListing& listing);

}  // namespace allstop::resources
