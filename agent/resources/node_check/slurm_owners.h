// Whether a process is the work of a Slurm job that still runs on this node.
#pragma once

#include <sys/types.h>

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/base/time.h"
#include "common/os/process.h"

namespace allstop::resources {

// It knows the jobs as of its first question, so make a new one for each listing of the GPUs. In an
// epilog, which it tells by the environment, the job that has just ended owns nothing.
class SlurmOwners {
 public:
  SlurmOwners();

  // Words such as "in Slurm job 12", or empty if no job owns the process. Fails if one may.
  absl::StatusOr<std::string> Of(const ProcessId& process);

 private:
  struct Job {
    std::string id;
    uid_t uid = 0;
    BootTime started;
  };

  struct Daemons {
    bool has_slurmd = false;
    std::set<std::string> jobs_with_steps;
  };

  absl::StatusOr<std::string> OfNamedJob(const std::string& id, bool in_its_cgroup);
  absl::StatusOr<std::string> OfUnnamedJob(const ProcessId& process, bool came_by_ssh);
  const Daemons& daemons();
  const absl::StatusOr<std::vector<Job>>& jobs();
  absl::StatusOr<std::vector<Job>> AskController() const;

  // Empty outside an epilog.
  std::string ended_job_;
  std::optional<Daemons> daemons_;
  std::optional<absl::StatusOr<std::vector<Job>>> jobs_;
};

}  // namespace allstop::resources
