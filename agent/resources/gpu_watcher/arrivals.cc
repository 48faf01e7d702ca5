#include "agent/resources/gpu_watcher/arrivals.h"

#include <vector>

#include "agent/resources/claims/live_jobs.h"
#include "agent/resources/gpu_sources/listing.h"
#include "agent/resources/gpu_watcher/listing_message.h"
#include "common/base/find.h"
#include "common/os/system.h"

namespace allstop::resources {
namespace {

uint64_t TicksNow() { return BootNow() / TimeOfTicks(1); }

}  // namespace

wire::GpuListing Arrivals::List() {
  if (!std::exchange(begun_, true)) early_users_ = PossibleDriverUsers();
  const uint64_t began_at = TicksNow();
  absl::StatusOr<std::vector<Gpu>> gpus = ListGpus();
  GpuFiles files;
  if (gpus.ok()) {
    for (Gpu& gpu : *gpus) {
      for (GpuUser& user : gpu.users) user.arrival = ArrivalOf(gpu, user, files, began_at);
      // A line that is missing from an incomplete list may still be there.
      if (gpu.status.ok()) {
        std::erase_if(lines_, [&](const auto& line) { return line.first.first == gpu.uuid; });
        known_devices_.insert(gpu.uuid);
      }
      for (const GpuUser& user : gpu.users) lines_[{gpu.uuid, user.pid}] = user.arrival;
    }
  }
  wire::GpuListing listing = ToListing(gpus);
  listing.set_through_device_files(files.AreEvidence());
  return listing;
}

// A keeper asks for a listing as its part starts. However long that takes, what it finds has to
// count as older than the part, so a line is dated to when the listing `began_at`.
wire::GpuArrival Arrivals::ArrivalOf(const Gpu& gpu, const GpuUser& user, GpuFiles& files,
                                     uint64_t began_at) const {
  const wire::GpuArrival* known = Find(lines_, Line(gpu.uuid, user.pid));
  // This runs every second, so the open files of a process that is known are not read again.
  if (known != nullptr && IsAlive({known->process().pid(), known->process().start_ticks()})) {
    return *known;
  }
  const GpuFiles::Look* look = files.Behind(gpu, user);
  if (known != nullptr && look == nullptr) return *known;

  wire::GpuArrival arrival;
  const bool opened_since = look != nullptr && look->uses_driver && early_users_ &&
                            !early_users_->contains(look->process.pid);
  if (known_devices_.contains(gpu.uuid)) {
    arrival.set_ticks(began_at);
  } else if (opened_since) {
    arrival.set_ticks(TicksNow());
  }
  if (look == nullptr) return arrival;
  if (const auto facts = FactsOf(look->process)) *arrival.mutable_process() = *facts;
  return arrival;
}

}  // namespace allstop::resources
