#include "agent/resources/gpu_sources/listing.h"

#include "agent/resources/gpu_sources/kernel_accounts.h"
#include "agent/resources/gpu_sources/nvml.h"

namespace allstop::resources {

absl::StatusOr<std::vector<Gpu>> ListGpus() {
  absl::StatusOr<std::vector<Gpu>> nvidias = ListNvidiaGpus();
  if (!nvidias.ok() && !MeansNoDriver(nvidias.status())) return nvidias;
  std::vector<Gpu> gpus = nvidias.value_or(std::vector<Gpu>());
  const std::vector<Gpu> others = ListKernelGpus(gpus.empty() ? 0 : gpus.back().index + 1);
  if (others.empty()) return nvidias;
  gpus.insert(gpus.end(), others.begin(), others.end());
  return gpus;
}

}  // namespace allstop::resources
