#pragma once

#include <sys/types.h>

#include <map>
#include <set>

#include "agent/keeper/containment/part_processes.h"
#include "allstop/internal/v1/helper.pb.h"
#include "common/base/protos.h"
#include "common/base/time.h"

namespace allstop::agent {

// The pids that are known to have been the part's. A device's driver may go on listing a process
// after its death, and only by these can the check of a claim tell that it was the part's.
class PidHistory {
 public:
  explicit PidHistory(PartProcesses& processes) : processes_(processes) {}

  // For each heartbeat until the part is ending.
  void Sample();

  // A helper has found these to be the processes of a resource.
  void Add(const wire::HelperResponse& answer);

  void AddTo(wire::HelperRequest& request);

 private:
  PartProcesses& processes_;
  std::set<pid_t> pids_;
  // When each of the part's recent processes was last in a sample.
  std::map<pid_t, BootTime> last_seen_;
  BootTime next_sample_;
};

}  // namespace allstop::agent
