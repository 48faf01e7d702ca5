#include "agent/resources/gpu_watcher/client.h"

#include <optional>

#include "agent/gpu_presence/watcher_socket.h"
#include "agent/resources/gpu_sources/listing.h"
#include "agent/resources/gpu_watcher/listing_message.h"
#include "agent/resources/gpu_watcher/watcher.h"
#include "common/os/packet_socket.h"

namespace allstop::resources {
namespace {

std::optional<wire::GpuListing> Ask(const std::string& watcher, bool hurried, GpuFiles& files) {
  const absl::StatusOr<Fd> socket = agent::ConnectToGpuWatcher(watcher);
  wire::GpuQuestion question;
  question.set_hurried(hurried);
  wire::GpuListing listing;
  // The listing that is under way has to end before the one that answers the question begins.
  const absl::Duration patience =
      hurried ? 3 * kHurriedListing : kLongestFirstListing + kLongestListing;
  if (!socket.ok() || !SendPacket(*socket, question) ||
      AwaitPacket(*socket, listing, patience) != Received::kMessage) {
    return std::nullopt;
  }
  if (listing.through_device_files()) files.TakeAsEvidence();
  return listing;
}

}  // namespace

absl::StatusOr<std::vector<Gpu>> LookAtGpus(const std::string& watcher, GpuFiles& files) {
  const std::optional<wire::GpuListing> listing = Ask(watcher, /*hurried=*/false, files);
  return listing ? FromListing(*listing) : ListGpus();
}

absl::StatusOr<std::vector<Gpu>> GlanceAtGpus(const std::string& watcher, GpuFiles& files) {
  if (watcher.empty()) return ListGpus();
  const std::optional<wire::GpuListing> listing = Ask(watcher, /*hurried=*/true, files);
  if (!listing) return Refused("the watcher of the GPUs does not answer");
  return FromListing(*listing);
}

}  // namespace allstop::resources
