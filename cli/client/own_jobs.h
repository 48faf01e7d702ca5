#pragma once

#include <string>

#include "allstop/internal/v1/caller.pb.h"
#include "cli/client/job_source.h"

namespace allstop::cli {

// The socket of this node's agent.
std::string AgentSocketPath();

// The jobs that run as the caller's account on this node, through the agent's socket. It takes no
// certificate, since the kernel tells the agent who calls.
class OwnJobs : public JobSource {
 public:
  // Whether this machine is meant to have an agent, which may be down.
  static bool HasAgent();

  absl::StatusOr<v1::CancelJobsResponse> Cancel(const v1::CancelJobsRequest& request,
                                                Patience patience) override;
  absl::StatusOr<v1::GetJobResponse> Get(const std::string& id) override;
  absl::StatusOr<v1::WaitJobsResponse> Wait(const std::string& id, Patience patience) override;
  absl::StatusOr<v1::ListJobsResponse> List(const v1::ListJobsRequest& request,
                                            absl::Duration timeout) override;
  void Unabridge(Repeated<v1::Job>& jobs, BootTime deadline) override;
  absl::Status Sleep(absl::Duration duration) override;
  bool asked_agents() const override { return false; }
};

}  // namespace allstop::cli
