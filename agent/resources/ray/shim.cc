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

bool IsStartedBy(const ShimCall::Part& part, const wire::RayNode& node) {
  const std::optional<ProcessId> raylet = FindRaylet(node.node_id());
  return raylet && absl::StrContains(ReadProc(raylet->pid, "environ"), part.runtime_directory);
}

// ray also returns when it has lost its connection, and the job then runs on.
bool NothingRunsFor(uint64_t launch_id, const wire::RayServer& server) {
  const absl::StatusOr<Repeated<wire::RayJob>> jobs = RayDashboard(server).Jobs();
  const auto is_mark = [&](const auto& member) {
    return member.second.string_value() == RayMarkValue(launch_id);
  };
  return jobs.ok() && std::ranges::none_of(*jobs, [&](const wire::RayJob& job) {
           const auto& members = job.metadata().fields();
           return !HasEnded(job) && std::any_of(members.begin(), members.end(), is_mark);
         });
}

absl::Status Follow(const RaySubmission& line, ShimCall& call) {
  wire::RayServer given;
  given.set_url(line.Value("address"));
  given.set_headers(line.Value("headers"));
  const std::string verify = line.Value("verify");
  given.set_verify(!verify.empty() && Exists(verify) ? AbsolutePath(verify) : verify);
  wire::RayMemory memory;
  ASSIGN_OR_RETURN(*memory.mutable_server(), FindRayServer(call.real, given));

  // The nodes that a part has started are among its processes, and end with them. If the head is
  // one of those, nobody will be left to ask about the others.
  ASSIGN_OR_RETURN(const Repeated<wire::RayNode> nodes, RayDashboard(memory.server()).Nodes());
  std::erase_if(call.parts, [&](const ShimCall::Part& part) {
    return !nodes.empty() && std::ranges::all_of(nodes, [&](const wire::RayNode& node) {
      return IsStartedBy(part, node);
    });
  });
  if (call.parts.empty()) return absl::OkStatus();
  for (const wire::RayNode& node : nodes) {
    const auto has_started_it = [&](const ShimCall::Part& part) { return IsStartedBy(part, node); };
    if (node.is_head_node() && std::ranges::any_of(call.parts, has_started_it)) {
      call.Unfollowed(
          "job submit, to a cluster whose head ends with the job before its other nodes");
      return absl::OkStatus();
    }
  }

  wire::TrackedResource tracked = TrackedThrough(
      {call.real},
      PickVariables(kRayVariables, "CURL_CA_BUNDLE RAY_AUTH_TOKEN_PATH REQUESTS_CA_BUNDLE"));
  tracked.set_memory(memory.SerializeAsString());
  const std::string fingerprint = Fingerprint(tracked);
  tracked.set_watched(true);
  call.launch_id = NewLaunchId();
  call.has_ended = [id = call.launch_id, server = memory.server()] {
    return NothingRunsFor(id, server);
  };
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
