#include "agent/resources/ray/own_cluster.h"

#include <algorithm>
#include <optional>

#include "absl/strings/match.h"
#include "agent/resources/ray/dashboard.h"
#include "agent/resources/ray/processes.h"
#include "agent/resources/shared/driver.h"
#include "common/base/printable.h"
#include "common/os/proc.h"

namespace allstop::resources {
namespace {

bool IsEnding(wire::HelperRequest::Rung rung) {
  return rung == wire::HelperRequest::SURVEY || rung == wire::HelperRequest::SIGNAL ||
         rung == wire::HelperRequest::KILL;
}

}  // namespace

bool IsStartedBy(const std::string& runtime_directory, const wire::RayNode& node) {
  const std::optional<ProcessId> raylet = FindRaylet(node.node_id());
  return raylet && absl::StrContains(ReadProc(raylet->pid, "environ"), runtime_directory);
}

absl::Status WatchOwnCluster(const wire::HelperRequest& request, wire::RayMemory& memory,
                             wire::HelperResponse& response) {
  wire::RayMemory::OwnCluster& cluster = *memory.mutable_own_cluster();
  const absl::StatusOr<Repeated<wire::RayNode>> nodes = RayDashboard(memory.server()).Nodes();
  if (nodes.ok() && IsEnding(request.rung())) cluster.set_listed_at_end(true);
  for (const wire::RayNode& node : nodes.value_or(Repeated<wire::RayNode>())) {
    if (node.state() != "ALIVE" || std::ranges::count(cluster.node_ids(), node.node_id()) > 0) {
      continue;
    }
    if (IsStartedBy(cluster.runtime_directory(), node)) {
      cluster.add_node_ids(node.node_id());
    } else {
      cluster.set_stranger(Printable(node.node_ip()));
    }
  }
  if (!request.tracked().launches().empty() && IsEnding(request.rung())) {
    if (!cluster.stranger().empty()) {
      response.mutable_check()->set_permanent(true);
      return Refused(cluster.stranger(), " has joined a cluster whose head ends with the job; ",
                     "check there by hand", ThenConfirmGone(request));
    }
    if (!cluster.listed_at_end()) {
      response.mutable_check()->set_permanent(request.settled());
      return Refused("the job's own Ray cluster did not say who has joined it; check any other ",
                     "machine by hand", ThenConfirmGone(request));
    }
  }
  return Found(response, v1::Check::GONE, "its cluster is among the job's own processes");
}

}  // namespace allstop::resources
