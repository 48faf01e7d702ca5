// Slurm drops a step when it gives up on a node or on a task, although the step may still run
// there. So a step that is no longer listed is gone only if that has happened on none of its nodes.
#pragma once

#include <string>
#include <vector>

#include "agent/resources/slurm/slurm.h"
#include "allstop/internal/v1/engine_memory.pb.h"
#include "common/base/protos.h"

namespace allstop::resources {

class SlurmNodes {
 public:
  // With `made_by_srun`, a job is COMPLETED only if all of its tasks were seen to exit.
  SlurmNodes(const Slurm& slurm, wire::StepsMemory& memory, bool made_by_srun)
      : slurm_(slurm), memory_(memory), made_by_srun_(made_by_srun) {}

  // Takes a host range on which a step was seen, or may have been.
  void Remember(const std::string& ranges);

  // For a job that may have run anywhere within that time, and that Slurm has since purged.
  absl::Status RememberThoseLostWithin(absl::Duration time);

  // Empty until the job has been seen with all of its nodes.
  std::string FirstNodesOf(const SlurmJob& job, const std::string& otherwise = "") const;

  // Notes the nodes of the jobs that end with the part, since the controller purges a job
  // some minutes after its end. With `judge`, it finds out which of those that are over ended well.
  void FollowOwnJobs(const std::vector<SlurmJob>& jobs, bool judge);

  // Fails if a step may still run, with DATA_LOSS if no later look can tell. `allocated` has the
  // nodes of a job that outlasts the part, from before the step began.
  absl::Status Check(const std::vector<SlurmJob>& jobs, const std::string& allocated);

 private:
  bool EndedWell(const SlurmJob& job) const;
  absl::Status CheckWholeJobs(const std::vector<SlurmJob>& jobs) const;
  absl::Status CheckInService(const std::vector<SlurmJob>& jobs) const;
  absl::Status CheckNoneIs(bool (*given_up)(const SlurmNode&), const Argv& ranges) const;
  absl::Status CheckPrivateNodes(const std::vector<SlurmJob>& jobs, bool purged);
  absl::Status Doubt(const std::string& why);

  const Slurm& slurm_;
  wire::StepsMemory& memory_;
  const bool made_by_srun_;
};

}  // namespace allstop::resources
