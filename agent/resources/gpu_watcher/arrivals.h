#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "agent/resources/gpu_sources/device_files.h"
#include "agent/resources/gpu_sources/gpu.h"
#include "allstop/internal/v1/devices.pb.h"

namespace allstop::resources {

// Lists the GPUs time after time, and remembers when each line came and whose process it had.
class Arrivals {
 public:
  // It can hang, as ListGpus can.
  wire::GpuListing List();

 private:
  // A device's UUID and a listed pid.
  using Line = std::pair<std::string, pid_t>;

  wire::GpuArrival ArrivalOf(const Gpu& gpu, const GpuUser& user, GpuFiles& files,
                             uint64_t began_at) const;

  std::map<Line, wire::GpuArrival> lines_;
  // The devices whose lists have once been complete. Only on those is a new line a newcomer.
  std::set<std::string> known_devices_;
  // Those that may have used NVIDIA's driver before it was first opened here, which takes seconds.
  std::optional<std::set<pid_t>> early_users_;
  bool begun_ = false;
};

}  // namespace allstop::resources
