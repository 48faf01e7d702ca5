// Which of Ray's workers are the job's, where their environment does not say. That is so for idle
// workers that the job has taken, and for all workers of a job that has a detached actor.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "agent/resources/ray/dashboard.h"

namespace allstop::resources {

struct RayWorkers {
  // Has the lists of ids, which hold for all nodes.
  wire::RayOrder everywhere;
  // These have the lists of pids. By the node's id.
  std::map<std::string, wire::RayOrder> on_node;
  // The classes of the detached actors.
  std::vector<std::string> detached;
};

absl::StatusOr<RayWorkers> ListRayWorkers(const RayDashboard& ray, const wire::RayMemory& memory);

}  // namespace allstop::resources
