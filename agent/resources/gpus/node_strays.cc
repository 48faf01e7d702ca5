#include "agent/resources/gpus/node_strays.h"

#include <algorithm>
#include <vector>

#include "agent/gpu_presence/census.h"
#include "agent/resources/claims/process_walk.h"
#include "agent/resources/claims/suspects.h"
#include "agent/resources/gpu_sources/nvml.h"
#include "agent/resources/gpu_watcher/client.h"
#include "agent/resources/strays/strays.h"

namespace allstop::resources {
namespace {

bool NobodyUsesAGpu() {
  const auto users = PossibleDriverUsers();
  const auto only_watches = [](pid_t pid) { return WatchesGpus(NameOf(pid)); };
  return users && std::ranges::all_of(*users, only_watches) && agent::CountGpus().others.empty();
}

}  // namespace

absl::Status ListStrays(const wire::HolderSearch& search, wire::HolderListing& listing) {
  // To open the driver of an idle node every few seconds would get in the way of a GPU's reset.
  if (search.gpu_watcher().empty() && NobodyUsesAGpu()) return absl::OkStatus();
  GpuFiles files;
  const absl::StatusOr<std::vector<Gpu>> gpus = LookAtGpus(search.gpu_watcher(), files);
  if (!gpus.ok()) return MeansNoDriver(gpus.status()) ? absl::OkStatus() : gpus.status();
  for (const Gpu& gpu : *gpus) {
    if (!gpu.status.ok() && !gpu.only_by_mig) listing.add_failed_devices(gpu.name());
  }
  LiveJobs jobs(std::set<pid_t>(search.suspect_pids().begin(), search.suspect_pids().end()));
  for (const Stray& stray : FindStrays(*gpus, files, jobs)) *listing.add_holders() = stray.holder;
  return absl::OkStatus();
}

}  // namespace allstop::resources
