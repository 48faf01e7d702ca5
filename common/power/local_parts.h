// The parts of a pretend machine, as its keepers have recorded them. Those of `allstop exec` and
// adopted ones belong to the machine, but are outside its cgroup and its process trees.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "allstop/internal/v1/keeper.pb.h"
#include "common/base/protos.h"
#include "common/base/time.h"
#include "common/os/cgroup.h"
#include "common/os/process.h"

namespace allstop::power {

class LocalParts {
 public:
  LocalParts(std::string machine_directory, std::optional<Cgroup> machine_cgroup)
      : directory_(std::move(machine_directory)), machine_cgroup_(std::move(machine_cgroup)) {}

  // Call before the machine gets any part. Pids mean nothing once the real machine has rebooted.
  absl::Status NoteRealBoot() const;

  // An Unknown error if no process is known, but some may have got away.
  absl::StatusOr<bool> Populated() const;

  // Fails if a part has containers. A real power-off would end them, but their engine is not on the
  // pretend machine.
  absl::Status CheckNoContainers() const;

  // Kills the parts and removes their cgroups, as far as that can be done by the deadline.
  absl::Status Kill(BootTime deadline) const;

  // Kills the keepers, and gives up on what may have got away.
  void ForgetLost() const;

 private:
  struct Part {
    std::string job_id;
    // Those outside the machine's.
    std::vector<Cgroup> cgroups;
    // The subreaper above its processes, if there is one, comes first.
    std::vector<ProcessId> roots;
    // Only its reaper can tell that the part is gone.
    bool rests_on_reaper = false;
    bool has_containers = false;
  };

  // Each command that has come over ssh counts as a part of its own.
  absl::StatusOr<std::vector<Part>> Unfinished() const;
  absl::StatusOr<Part> TreeOf(const std::string& job_id, const wire::KeeperStatus& status) const;

  // A file that tells a reaper that was killed without children from one that was lost.
  std::string Acquittal(const Part& part) const;
  absl::Status Acquit(const Part& part) const;

  std::string directory_;
  std::optional<Cgroup> machine_cgroup_;
};

}  // namespace allstop::power
