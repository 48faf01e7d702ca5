#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "agent/resources/gpu_sources/device_files.h"
#include "agent/resources/gpu_sources/gpu.h"
#include "agent/resources/node_check/slurm_owners.h"
#include "agent/resources/strays/strays.h"
#include "allstop/v1/resource.pb.h"
#include "common/base/protos.h"

namespace allstop::resources {

// One look at a node's GPUs.
struct Survey {
  std::vector<Stray> strays;
  // Each one's remark says why it is no stray, or may not be one.
  std::vector<v1::Holder> others;
  std::vector<std::string> errors;
  // The UUIDs of the GPUs whose lists are whole.
  std::set<std::string> answered;
  // Some of the errors may pass by themselves.
  bool unsettled = false;
};

// Sorts the holders of GPUs into those that somebody answers for, and the rest.
class Surveyor {
 public:
  // Without `gpu_ids` it looks at every GPU.
  Surveyor(Repeated<std::string> allowed, Repeated<std::string> gpu_ids)
      : allowed_(std::move(allowed)), gpu_ids_(std::move(gpu_ids)) {}

  // A driver or a stuck process can make it hang.
  Survey Look();

 private:
  // Words for the remark of a live process, or empty if it has no owner. Fails if it may have one.
  absl::StatusOr<std::string> OwnerOf(const Stray& stray, LiveJobs& jobs, SlurmOwners& slurm);
  absl::StatusOr<std::string> OwnerOfExiting(Stray stray, LiveJobs& jobs, SlurmOwners& slurm);
  void SortDead(const Gpu& gpu, std::vector<Stray> dead, const std::vector<pid_t>& heirs,
                Survey& survey);

  const Repeated<std::string> allowed_;
  const Repeated<std::string> gpu_ids_;
  // Slurm's controller is asked about a process only once.
  std::map<ProcessId, absl::StatusOr<std::string>> slurm_owners_;
  // The pids of all strays so far. The driver may go on listing one after its death.
  std::set<pid_t> stray_pids_;
};

}  // namespace allstop::resources
