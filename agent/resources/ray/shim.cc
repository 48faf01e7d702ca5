// Marks a job that `ray job submit` waits for, and hands any other over.
#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "absl/strings/str_join.h"
#include "agent/resources/ray/command_line.h"
#include "agent/resources/ray/dashboard.h"
#include "agent/resources/ray/driver.h"
#include "agent/resources/ray/own_cluster.h"
#include "agent/resources/shared/inner_launchers.h"
#include "agent/resources/shared/kind.h"
#include "agent/resources/shared/shim_call.h"
#include "common/base/find.h"
#include "common/part/files.h"
#include "common/part/job_socket.h"

namespace allstop::resources {
namespace {

constexpr absl::Duration kOwnClusterWatch = absl::Seconds(5);
// The words have no detail, since calls that are described alike share one resource.
constexpr char kCannotAsk[] = "job submit, to a dashboard that Allstop cannot ask";
// It only serves to find the job again when ray returns.
constexpr char kUnfollowedTag[] = "unfollowed";

// ray also returns when it has lost its connection, and the job then runs on. It returns too when
// someone has stopped the job, whose processes may outlive that. Even one that has run to its end
// is checked now, since a script may take its cluster down or close its tunnel next.
bool NothingRunsFor(const ShimCall& call, const wire::RayServer& server) {
  const absl::StatusOr<Repeated<wire::RayJob>> jobs = RayDashboard(server).Jobs();
  if (!jobs.ok()) return false;
  const auto is_mark = [&](const auto& member) {
    return member.second.string_value() == RayMarkValue(call.launch_id);
  };
  const auto job = std::ranges::find_if(*jobs, [&](const wire::RayJob& one) {
    return std::any_of(one.metadata().fields().begin(), one.metadata().fields().end(), is_mark);
  });
  // The submission may still be on its way, which the part's check can rule out if there is one.
  if (job == jobs->end()) return call.unfollowed;
  wire::Attachment listed;
  listed.set_listed_launch(call.launch_id);
  call.TellAll(listed);
  return HasEnded(*job) && job->status() != "STOPPED" &&
         HasLeftNothing(server, job->submission_id());
}

absl::StatusOr<wire::RayServer> ServerOf(const RaySubmission& line, const ShimCall& call) {
  wire::RayServer given;
  given.set_url(line.Value("address"));
  given.set_headers(line.Value("headers"));
  const std::string verify = line.Value("verify");
  given.set_verify(!verify.empty() && Exists(verify) ? AbsolutePath(verify) : verify);
  return FindRayServer(call.real, given);
}

// Returns the tags under which the parts know the submission.
Argv Follow(const wire::RayServer& server, ShimCall& call) {
  wire::RayMemory memory;
  *memory.mutable_server() = server;
  const absl::StatusOr<Repeated<wire::RayNode>> listed = RayDashboard(server).Nodes();
  if (!listed.ok()) {
    call.Unfollowed(kCannotAsk);
    return {kUnfollowedTag};
  }
  const Repeated<wire::RayNode>& nodes = *listed;
  // By the runtime directories of the parts that have started the cluster's head.
  std::map<std::string, wire::RayMemory> own_clusters;
  for (const ShimCall::Part& part : call.parts) {
    const auto is_own = [&](const auto& node) { return IsStartedBy(part.runtime_directory, node); };
    const auto head = std::ranges::find_if(nodes, &wire::RayNode::is_head_node);
    if (head == nodes.end() || !is_own(*head)) continue;
    if (!std::ranges::all_of(nodes, is_own)) {
      call.Unfollowed(
          "job submit, to a cluster whose head ends with the job before its other nodes");
      return {kUnfollowedTag};
    }
    auto& cluster = *(own_clusters[part.runtime_directory] = memory).mutable_own_cluster();
    cluster.set_runtime_directory(part.runtime_directory);
    for (const wire::RayNode& node : nodes) cluster.add_node_ids(node.node_id());
  }

  wire::TrackedResource tracked = TrackedThrough(
      {call.real},
      WithLaunchers(
          PickVariables(kRayVariables, "CURL_CA_BUNDLE RAY_AUTH_TOKEN_PATH REQUESTS_CA_BUNDLE"),
          absl::StrJoin(call.arguments, " "), ""));
  tracked.set_memory(memory.SerializeAsString());
  const std::string fingerprint = Fingerprint(tracked);
  tracked.set_watched(true);
  tracked.add_launches()->set_id(call.BeginLaunch());
  Argv tags;
  for (auto& [runtime_directory, attachment] : call.parts) {
    const std::string tag = TagOf(runtime_directory) + "." + fingerprint;
    tracked.mutable_resource()->mutable_ray_jobs()->set_tag(tag);
    wire::TrackedResource& added = *attachment.add_tracked() = tracked;
    if (const wire::RayMemory* own = Find(own_clusters, runtime_directory)) {
      added.set_memory(own->SerializeAsString());
      *added.mutable_watch_interval() = ToProto(kOwnClusterWatch);
      added.set_needs_survey(true);
    }
    tags.push_back(tag);
  }
  return tags;
}

absl::Status ShimRay(ShimCall& call) {
  const std::optional<RaySubmission> line = RaySubmission::Read(call.arguments);
  if (!line || call.again) return absl::OkStatus();
  if (!line->Value("no-wait").empty()) {
    call.HandOver("job submit --no-wait");
    return absl::OkStatus();
  }
  const absl::StatusOr<wire::RayServer> server = ServerOf(*line, call);
  if (!server.ok()) {
    call.Unfollowed(kCannotAsk);
    // A script may try again and again while its cluster starts.
    call.has_ended = [&call, line](int status) {
      return status != 0 && !ServerOf(*line, call).ok();
    };
    return absl::OkStatus();
  }
  Argv members;
  for (const std::string& tag : Follow(*server, call)) {
    members.push_back(
        absl::StrCat("\"", RayMarkName(tag), "\":\"", RayMarkValue(call.launch_id), "\""));
  }
  call.arguments = line->Marked(absl::StrJoin(members, ","));
  call.has_ended = [&call, server = *server](int) { return NothingRunsFor(call, server); };
  return absl::OkStatus();
}

bool SubmitsAndWaits(const std::string& /*program*/, const Argv& arguments) {
  const std::optional<RaySubmission> line = RaySubmission::Read(arguments);
  return line && line->Value("no-wait").empty();
}

const KindRegistration kRegistration({.id = v1::Resource::kRayJobs,
                                      .drive = DriveRayJobs,
                                      .shim = ShimRay,
                                      .starts_work = SubmitsAndWaits,
                                      .notes_matches = true});

}  // namespace
}  // namespace allstop::resources
