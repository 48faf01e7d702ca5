// A Ray job's processes on this machine, as the kernel shows them.
//
// Ray puts the job's configuration into the entrypoint's environment, and the job's id into that of
// each worker that it starts for the job. Whatever descends from one of those is the job's as well.
// An orphan that has dropped its environment still has the oom_score_adj that Ray gives every
// worker. That does not say whose it is, so it raises a doubt, and is not signalled.
#pragma once

#include <optional>
#include <string>

#include "allstop/internal/v1/ray.pb.h"
#include "common/base/protos.h"
#include "common/os/process.h"

namespace allstop::resources {

// Unset unless the node is on this machine, in this PID namespace, and open to this account.
std::optional<ProcessId> FindRaylet(const std::string& node_id);

// Whether any node of that cluster is, in that sense, here.
bool HasRayletOf(const std::string& session_name);

// Signals or kills what the order describes, and reports what it has found alive.
wire::RayReport CarryOut(const wire::RayOrder& order);

inline bool IsClear(const wire::RayReport& report) {
  return report.error().empty() && report.survivors().empty() && report.doubt().empty();
}

}  // namespace allstop::resources
