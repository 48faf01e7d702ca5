#include "agent/resources/ray/shim.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "agent/resources/ray/command_line.h"
#include "agent/resources/ray/dashboard.h"
#include "agent/resources/ray/processes.h"
#include "common/os/proc.h"
#include "common/part/files.h"

namespace allstop::resources {
namespace {

// The environment of the raylet on the cluster's head. Empty unless that is on this machine.
absl::StatusOr<std::string> EnvironmentOfHead(const wire::RayServer& server) {
  ASSIGN_OR_RETURN(const Repeated<wire::RayNode> nodes, RayDashboard(server).Nodes());
  for (const wire::RayNode& node : nodes) {
    const auto raylet = node.is_head_node() ? FindRaylet(node.node_id()) : std::nullopt;
    if (raylet) return ReadProc(raylet->pid, "environ");
  }
  return std::string();
}

absl::Status Follow(const RaySubmission& line, ShimCall& call) {
  wire::RayServer given;
  given.set_url(line.Value("address"));
  given.set_headers(line.Value("headers"));
  const std::string verify = line.Value("verify");
  given.set_verify(!verify.empty() && Exists(verify) ? AbsolutePath(verify) : verify);
  wire::RayMemory memory;
  ASSIGN_OR_RETURN(*memory.mutable_server(), FindRayServer(call.real, given));

  // A cluster that the part has started is among its processes, and ends with them.
  ASSIGN_OR_RETURN(const std::string head, EnvironmentOfHead(memory.server()));
  std::erase_if(call.parts, [&](const ShimCall::Part& part) {
    return absl::StrContains(head, part.runtime_directory);
  });
  if (call.parts.empty()) return absl::OkStatus();

  wire::TrackedResource tracked = TrackedThrough(
      {call.real},
      PickVariables(kRayVariables, "CURL_CA_BUNDLE RAY_AUTH_TOKEN_PATH REQUESTS_CA_BUNDLE"));
  tracked.set_memory(memory.SerializeAsString());
  const std::string fingerprint = Fingerprint(tracked);
  tracked.set_watched(true);
  call.launch_id = NewLaunchId();
  tracked.add_launches()->set_id(call.launch_id);
  std::vector<std::string> members;
  for (auto& [runtime_directory, attachment] : call.parts) {
    const std::string tag = TagOf(runtime_directory) + "." + fingerprint;
    tracked.mutable_resource()->mutable_ray_jobs()->set_tag(tag);
    *attachment.add_tracked() = tracked;
    members.push_back(
        absl::StrCat("\"", RayMarkName(tag), "\":\"", RayMarkValue(call.launch_id), "\""));
  }
  call.arguments = line.Marked(absl::StrJoin(members, ","));
  return absl::OkStatus();
}

}  // namespace

absl::Status ShimRay(ShimCall& call) {
  const std::optional<RaySubmission> line = RaySubmission::Read(call.arguments);
  if (!line || call.again) return absl::OkStatus();
  if (!line->Value("no-wait").empty()) {
    call.HandOver("job submit --no-wait");
  } else if (!Follow(*line, call).ok()) {
    // The words have no detail, since calls that are described alike share one resource.
    call.Unfollowed("job submit, to a dashboard that Allstop cannot ask");
  }
  return absl::OkStatus();
}

}  // namespace allstop::resources
