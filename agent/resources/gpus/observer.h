#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "agent/resources/gpu_sources/device_files.h"
#include "agent/resources/gpu_sources/nvml.h"
#include "allstop/internal/v1/devices.pb.h"
#include "allstop/internal/v1/helper.pb.h"
#include "common/base/protos.h"
#include "common/os/pid_counter.h"

namespace allstop::resources {

// Gathers the facts for one run of the check of GPUs: what the driver lists, and which GPUs the
// part's processes have open. It keeps in `watch` what a later run has to know.
class GpuObserver {
 public:
  using Entry = wire::GpuWatch::Entry;

  GpuObserver(const wire::HelperRequest& request, wire::GpuWatch& watch);

  // For a claim's first look. It finds the claimed devices, and notes who is on them already.
  absl::Status TakeBaseline();

  // Notes the GPUs that the part's processes have open. It does not need the driver.
  void NoteOpenedGpus();

  // Fetches the lists, and looks at open files in their light. The result is the driver's error.
  absl::Status AskDriver();

  // Brings the watch's entries up to date, once the driver has answered.
  absl::Status FollowEntries();

  // Whether any run has found the part listed on a GPU, or with one open.
  bool WasSeen() const;

  bool IsClaimed(const std::string& uuid, const std::string& gpu_uuid) const;

  bool IsUnderOwnPid(const Entry& entry) const;

  // Whether all who use the device are in this run's lists.
  absl::Status CheckListed(const std::string& uuid, const std::string& gpu_uuid) const;

  bool IsListedNow(const Entry& entry) const;

  // Fails if this run's lists lack a GPU that the part has had open, as one that has left the bus.
  absl::Status CheckHasAllOpened() const;

  // Whether `opened_minors` has every GPU that the part has had open since the ladder began.
  bool FilesAreKnown();

  bool MayHaveOpened(int minor_number);

  // Whether the part was seen with the GPU open. One that does not give its minor number may be any
  // that no other has.
  bool HadOpen(int minor_number) const;

  PidCounter Origin() const;

  // Empty until the part's own processes are gone.
  std::vector<pid_t> HeirsOf(const Entry& entry);

  // Whether a process of the part's had the GPU open without being listed.
  bool HadOpenUnlisted(int minor_number) const;

  GpuFiles& files() { return files_; }
  const std::vector<Gpu>& gpus() const { return gpus_; }

  // No later than the part's start. Zero if that is not known.
  uint64_t start_ticks() const { return start_ticks_; }

 private:
  absl::Status ResolveClaim();
  absl::Status CheckIdle() const;
  const Gpu* FindGpu(const std::string& uuid) const;
  std::vector<Entry> CurrentEntries();
  void NoteOpenFiles();
  std::optional<bool> IsOlderThanPart(const Entry& entry) const;
  void Follow(std::vector<Entry> current);

  const wire::HelperRequest& request_;
  std::set<pid_t> pids_;
  const uint64_t start_ticks_;
  wire::GpuWatch& watch_;
  GpuFiles files_;
  std::vector<Gpu> gpus_;
  // The lines of this run's lists, and the live processes behind them.
  std::vector<Entry> current_;
  std::set<pid_t> listed_;
  bool all_inspected_ = false;
};

// Whether the process behind the entry still lives.
bool IsAlive(const wire::GpuWatch::Entry& entry);

bool SameLine(const wire::GpuWatch::Entry& a, const wire::GpuWatch::Entry& b);

}  // namespace allstop::resources
