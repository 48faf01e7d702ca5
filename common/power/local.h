// The machines of `allstop local`, and the provider that powers them off.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "common/os/cgroup.h"
#include "common/os/subreapers.h"
#include "common/power/local_parts.h"
#include "common/power/provider.h"

namespace allstop::power {

// A pretend machine: a directory, the cgroup or else the subreapers that its daemons run in, and
// the parts that its agent has taken on from outside.
class LocalMachine {
 public:
  // Fails unless `name` is a node of the cluster in `cluster_directory`.
  static absl::StatusOr<LocalMachine> Find(const std::string& cluster_directory,
                                           const std::string& name);

  // Defines a machine that is stopped.
  static absl::StatusOr<LocalMachine> Create(const std::string& cluster_directory,
                                             const std::string& name,
                                             const std::optional<Cgroup>& cgroup);

  const std::string& directory() const { return directory_; }
  std::string boot_id_file() const { return directory_ + "/boot_id"; }
  static std::string SubreapersDirectory(const std::string& directory) {
    return directory + "/subreapers";
  }

  // Off means that the switch is off and that the kernel shows no process left. An Unknown error
  // means that a subreaper was killed, and that processes may have got away.
  absl::StatusOr<Instance> Describe() const;

  // Fails if something outlasts this machine's power-off that would not outlast a real one's.
  absl::Status CheckOffIsProof() const { return parts_.CheckNoContainers(); }

  // Gives the machine a new boot id.
  absl::Status PowerOn() const;

  // Kills every process of the machine, including the caller if it is one of them.
  absl::Status PowerOff(Action action) const;

  // Stops the machine, unless it is terminated, and waits until it is off.
  absl::Status PowerOffAndWait(absl::Duration timeout) const;

  // Runs `allstop local reboot` outside the machine, since only that can start its daemons again.
  absl::Status Reboot() const;

  // Lets the machine count as off in spite of what may have got away.
  void ForgetLost() const;

 private:
  LocalMachine(std::string directory, std::optional<Cgroup> cgroup)
      : directory_(std::move(directory)), cgroup_(std::move(cgroup)) {}

  bool HoldsCaller() const;
  absl::StatusOr<bool> Populated() const;
  absl::StatusOr<v1::Node::Power> ReadSwitch() const;
  absl::Status SetSwitch(v1::Node::Power power) const;

  std::string directory_;
  std::optional<Cgroup> cgroup_;
  Subreapers subreapers_{SubreapersDirectory(directory_)};
  LocalParts parts_{directory_, cgroup_};
};

std::shared_ptr<const Provider> ReadLocalProvider(const Config& table);

}  // namespace allstop::power
