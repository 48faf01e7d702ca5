#include "agent/resources/gpus/holders.h"

#include <map>
#include <set>
#include <utility>
#include <vector>

#include "agent/resources/gpu_sources/blind_spots.h"
#include "agent/resources/gpu_sources/device_files.h"
#include "agent/resources/gpu_sources/nvml.h"
#include "agent/resources/gpu_watcher/client.h"
#include "common/base/printable.h"

namespace allstop::resources {

absl::Status ListGpuHolders(const wire::HolderSearch& search, wire::HolderListing& listing) {
  const SearchedParts& parts = search.parts();
  GpuFiles files;
  const absl::StatusOr<std::vector<Gpu>> gpus = LookAtGpus(search.gpu_watcher(), files);
  for (const std::string& spot : BlindSpots(gpus)) listing.add_blind_spots(spot);
  if (MeansNoDriver(gpus.status())) return absl::OkStatus();
  listing.set_gpu_count(0);
  RETURN_IF_ERROR(gpus.status());
  const auto add = [&](const Gpu& gpu, v1::Holder holder) {
    holder.set_device(gpu.name());
    holder.set_uuid(Printable(gpu.uuid));
    *listing.add_holders() = std::move(holder);
  };
  std::set<pid_t> listed;
  std::map<int, const Gpu*> with_orphans;
  for (const Gpu& gpu : *gpus) {
    if (!gpu.is_mig()) listing.set_gpu_count(listing.gpu_count() + 1);
    if (!gpu.status.ok()) listing.add_errors(Printable(gpu.name() + ": " + MessageOf(gpu.status)));
    for (const GpuUser& user : gpu.users) {
      v1::Holder holder;
      if (const GpuFiles::Look* look = files.Behind(gpu, user)) {
        listed.insert(look->process.pid);
        holder = DescribeHolder(look->process.pid, parts);
        if (user.mps_client) holder.set_remark("MPS client");
        if (holder.process_name() == kMpsServerName) holder.set_remark("MPS server");
      } else {
        with_orphans.emplace(gpu.minor_number, &gpu);
        holder.set_pid(user.pid);
        holder.set_remark(listing.in_pid_namespace() ? "dead, or of another PID namespace"
                                                     : "dead");
      }
      if (user.bytes) holder.set_memory_bytes(*user.bytes);
      add(gpu, holder);
    }
  }
  // These are the ones to end, and nvidia-smi does not show them.
  for (const auto& [minor_number, gpu] : with_orphans) {
    for (const pid_t pid : files.HeirsOf(minor_number, listed)) {
      v1::Holder holder = DescribeHolder(pid, parts);
      holder.set_remark("has it open, and may keep another pid's memory");
      add(*gpu, holder);
    }
  }
  return absl::OkStatus();
}

}  // namespace allstop::resources
