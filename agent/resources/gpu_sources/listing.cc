#include "agent/resources/gpu_sources/listing.h"

#include "agent/resources/gpu_sources/nvml.h"

namespace allstop::resources {

absl::StatusOr<std::vector<Gpu>> ListGpus() { return ListNvidiaGpus(); }

}  // namespace allstop::resources
