#pragma once

#include <string>
#include <vector>

#include "agent/gpu_presence/census.h"
#include "agent/resources/gpu_sources/gpu.h"

namespace allstop::resources {

// The GPUs, and the users of GPUs, that this process has no means to see, though nothing has
// failed. `gpus` is what ListGpus gave.
std::vector<std::string> BlindSpots(const absl::StatusOr<std::vector<Gpu>>& gpus);

// Fails if the bus has more of NVIDIA's GPUs than these.
absl::Status CheckAllAreShown(const std::vector<Gpu>& gpus, const agent::GpuCensus& census);

// Whether all who work on the GPU are in a list that its driver keeps. Otherwise its users are only
// those of the processes that this account may inspect.
bool HasDriversList(const Gpu& gpu);

// Fails if others may be working on the GPU although this process finds no user.
absl::Status CheckSeesAllUsers(const Gpu& gpu);

// Whether this account may inspect the processes of all others.
bool MayInspectAll();

}  // namespace allstop::resources
