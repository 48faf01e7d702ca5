// What a Ray cluster's dashboard says and does. Ray's own CLI takes seconds for each call, so it is
// used only to find the dashboard.
#pragma once

#include <string>

#include "agent/resources/shared/cli.h"
#include "allstop/internal/v1/ray.pb.h"
#include "common/base/protos.h"

namespace allstop::resources {

// What a call needs of the job's environment, beside the RayServer.
inline constexpr char kRayVariables[] =
    "ALL_PROXY CURL_CA_BUNDLE HTTPS_PROXY NO_PROXY RAY_AUTH_MODE RAY_AUTH_TOKEN "
    "RAY_AUTH_TOKEN_PATH REQUESTS_CA_BUNDLE all_proxy http_proxy https_proxy no_proxy";

// The one that `ray job` would use in this environment. `given` has that command's own options.
absl::StatusOr<wire::RayServer> FindRayServer(const std::string& ray, wire::RayServer given);

bool HasEnded(const wire::RayJob& job);

class RayDashboard {
 public:
  explicit RayDashboard(wire::RayServer server) : server_(std::move(server)) {}

  absl::StatusOr<std::string> SessionName() const;

  // All that nobody has deleted.
  absl::StatusOr<Repeated<wire::RayJob>> Jobs() const;
  // Takes the id of any of the job's drivers. NOT_FOUND if Ray attributes that to no job.
  absl::StatusOr<wire::RayJob> JobOfDriver(const std::string& job_id) const;
  absl::StatusOr<std::string> Logs(const std::string& submission_id) const;

  // They are OUT_OF_RANGE if Ray has left some out. Tasks that are not running may be missing.
  absl::StatusOr<Repeated<wire::RayNode>> Nodes() const;
  absl::StatusOr<Repeated<wire::RayActor>> Actors(const std::string& job_id) const;
  absl::StatusOr<Repeated<wire::RayTask>> Tasks(const std::string& job_id) const;

  // Runs a shell command on `node`, or on any if that is null, as a job that needs none of its
  // processors.
  absl::Status Submit(const std::string& submission_id, const std::string& command,
                      const wire::RayNode* node) const;
  absl::Status Stop(const std::string& submission_id) const;
  absl::Status Delete(const std::string& submission_id) const;

 private:
  absl::StatusOr<std::string> Call(const char* method, const std::string& path,
                                   const std::string& body = "") const;
  absl::StatusOr<wire::RayLists> List(const std::string& what, const std::string& query,
                                      bool whole) const;

  const wire::RayServer server_;
  const BootTime deadline_ = Cli::Deadline();
};

}  // namespace allstop::resources
