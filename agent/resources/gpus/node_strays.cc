#include "agent/resources/gpus/node_strays.h"

#include <unistd.h>

#include <algorithm>
#include <vector>

#include "agent/gpu_presence/census.h"
#include "agent/resources/claims/process_walk.h"
#include "agent/resources/claims/suspects.h"
#include "agent/resources/gpu_sources/nvml.h"
#include "agent/resources/gpu_watcher/client.h"
#include "agent/resources/strays/strays.h"
#include "common/os/system.h"

namespace allstop::resources {
namespace {

bool NobodyUsesAGpu() {
  const auto users = PossibleDriverUsers();
  const auto only_watches = [](pid_t pid) { return WatchesGpus(NameOf(pid)); };
  return users && std::ranges::all_of(*users, only_watches) && agent::CountGpus().others.empty();
}

// A job that is cancelled may have had a part here that was over before the stray came.
v1::Holder WithOrigin(const Stray& stray) {
  v1::Holder holder = stray.holder;
  if (!stray.facts.has_uid() || stray.facts.start_ticks() == 0) return holder;
  holder.set_uid(stray.facts.uid());
  const Instant now = Now();
  const BootTime born = absl::Seconds(stray.facts.start_ticks()) / sysconf(_SC_CLK_TCK);
  *holder.mutable_start_time() = ToProto(now.wall - (now.boot - born));
  holder.set_of_other_job(stray.standing == LiveJobs::Standing::kTraces ||
                          IsAnotherSchedulers(stray.facts.cgroups()));
  return holder;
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
  for (const Stray& stray : FindStrays(*gpus, files, jobs))
    *listing.add_holders() = WithOrigin(stray);
  return absl::OkStatus();
}

}  // namespace allstop::resources
