#include "agent/resources/gpu_sources/blind_spots.h"

#include <unistd.h>

#include <algorithm>

#include "agent/gpu_presence/census.h"
#include "agent/gpu_presence/kernel_gpus.h"
#include "agent/resources/claims/holder.h"
#include "agent/resources/claims/process_walk.h"
#include "agent/resources/gpu_sources/nvml.h"
#include "common/base/printable.h"
#include "common/os/proc.h"

namespace allstop::resources {

std::vector<std::string> BlindSpots(const absl::StatusOr<std::vector<Gpu>>& gpus) {
  std::vector<std::string> spots;
  const agent::GpuCensus census = agent::CountGpus();
  const std::vector<agent::KernelGpu> accounted = agent::FindKernelGpus();
  for (const std::string& other : census.others) {
    // The census gives a device file where it cannot see the bus.
    if (other.starts_with("/")
            ? !accounted.empty()
            : std::ranges::count(accounted, other, &agent::KernelGpu::address) > 0) {
      continue;
    }
    spots.push_back(
        absl::StrCat("the users of another maker's GPU (", Printable(other),
                     ") are not listed; give its device file to `allstop who --device`"));
    break;
  }
  const bool searches_processes =
      std::ranges::any_of(accounted, [](const auto& gpu) { return gpu.render_node != 0; });
  if (searches_processes && !MayInspectAll()) {
    spots.emplace_back("only root sees every process that has " + accounted[0].address + " open");
  }
  if (census.nvidia > 0 && MeansNoDriver(gpus.status())) {
    spots.push_back("there are NVIDIA GPUs, but no driver to ask: " +
                    Printable(gpus.status().message()));
  }
  if (!gpus.ok()) return spots;
  if (const absl::Status all = CheckAllAreShown(*gpus, census); !all.ok())
    spots.push_back(MessageOf(all));
  // NVIDIA's driver too leaves out of its lists the processes that the asker cannot see.
  if ((census.nvidia > 0 || searches_processes) && InPidNamespace())
    spots.emplace_back(kInPidNamespace);
  return spots;
}

absl::Status CheckAllAreShown(const std::vector<Gpu>& gpus, const agent::GpuCensus& census) {
  const auto shown = std::ranges::count_if(
      gpus, [](const Gpu& gpu) { return gpu.source == Gpu::Source::kNvml && !gpu.is_mig(); });
  const auto there = census.nvidia;
  return shown >= there ? absl::OkStatus()
                        : Refused("the driver shows ", shown, " of ", Count(there, "NVIDIA GPU"));
}

bool HasDriversList(const Gpu& gpu) {
  return gpu.source == Gpu::Source::kNvml ||
         std::ranges::any_of(agent::FindKernelGpus(), [&](const agent::KernelGpu& device) {
           return device.address == gpu.uuid && !device.kfd_id.empty();
         });
}

absl::Status CheckSeesAllUsers(const Gpu& gpu) {
  const bool listed = HasDriversList(gpu);
  if (!listed && !MayInspectAll()) return Refused("only root sees all of its users");
  const bool by_namespace =
      gpu.source == Gpu::Source::kNvml ? agent::CountGpus().nvidia > 0 : !listed;
  return by_namespace && InPidNamespace() ? Refused(kInPidNamespace) : gpu.status;
}

// Root may lack the capability for it, as in a container.
bool MayInspectAll() { return geteuid() == 0 && !ReadProcLink(1, "exe").empty(); }

}  // namespace allstop::resources
