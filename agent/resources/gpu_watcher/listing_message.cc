#include "agent/resources/gpu_watcher/listing_message.h"

#include <optional>

namespace allstop::resources {
namespace {

wire::GpuListing::Status Pack(const absl::Status& status) {
  wire::GpuListing::Status packed;
  packed.set_code(static_cast<int>(status.code()));
  packed.set_message(MessageOf(status));
  return packed;
}

absl::Status Unpack(const wire::GpuListing::Status& packed) {
  return {static_cast<absl::StatusCode>(packed.code()), packed.message()};
}

}  // namespace

wire::GpuListing ToListing(const absl::StatusOr<std::vector<Gpu>>& gpus) {
  wire::GpuListing listing;
  *listing.mutable_status() = Pack(gpus.status());
  if (!gpus.ok()) return listing;
  for (const Gpu& gpu : *gpus) {
    wire::GpuListing::Gpu& listed = *listing.add_gpus();
    listed.set_source(static_cast<int>(gpu.source));
    listed.set_index(gpu.index);
    listed.set_minor_number(gpu.minor_number);
    listed.set_gpu_uuid(gpu.gpu_uuid);
    listed.set_uuid(gpu.uuid);
    *listed.mutable_status() = Pack(gpu.status);
    listed.set_only_by_mig(gpu.only_by_mig);
    for (const GpuUser& user : gpu.users) {
      wire::GpuListing::User& line = *listed.add_users();
      line.set_pid(user.pid);
      if (user.bytes) line.set_bytes(*user.bytes);
      line.set_mps_client(user.mps_client);
      line.set_foreign(user.foreign);
      *line.mutable_arrival() = user.arrival;
    }
  }
  return listing;
}

absl::StatusOr<std::vector<Gpu>> FromListing(const wire::GpuListing& listing) {
  RETURN_IF_ERROR(Unpack(listing.status()));
  std::vector<Gpu> gpus;
  for (const wire::GpuListing::Gpu& listed : listing.gpus()) {
    Gpu gpu{.source = static_cast<Gpu::Source>(listed.source()),
            .index = listed.index(),
            .minor_number = listed.minor_number(),
            .gpu_uuid = listed.gpu_uuid(),
            .uuid = listed.uuid(),
            .status = Unpack(listed.status()),
            .only_by_mig = listed.only_by_mig()};
    for (const wire::GpuListing::User& line : listed.users()) {
      gpu.users.push_back(
          {.pid = line.pid(),
           .bytes = line.has_bytes() ? std::optional<int64_t>(line.bytes()) : std::nullopt,
           .mps_client = line.mps_client(),
           .foreign = line.foreign(),
           .arrival = line.arrival()});
    }
    gpus.push_back(std::move(gpu));
  }
  return gpus;
}

}  // namespace allstop::resources
