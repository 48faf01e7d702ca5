#pragma once

#include <string>

#include "allstop/v1/job_service.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/base/time.h"

namespace allstop::cli {

// Where a command finds and cancels jobs: the whole cluster, or one account's jobs on this node.
class JobSource {
 public:
  struct Patience {
    // How long one call waits for the jobs. Calls are kept short, so that progress shows and so
    // that a server that hangs is noticed.
    absl::Duration slice;
    // Past this, the head, the search for agents and the agents get one second each.
    BootTime deadline = kNever;
  };

  virtual ~JobSource() = default;

  // Ids that are known not to exist are in the response, never an error.
  virtual absl::StatusOr<v1::CancelJobsResponse> Cancel(const v1::CancelJobsRequest& request,
                                                        Patience patience) = 0;
  virtual absl::StatusOr<v1::GetJobResponse> Get(const std::string& id) = 0;
  virtual absl::StatusOr<v1::WaitJobsResponse> Wait(const std::string& id, Patience patience) = 0;
  // All pages as one. `timeout` is for each.
  virtual absl::StatusOr<v1::ListJobsResponse> List(const v1::ListJobsRequest& request,
                                                    absl::Duration timeout) = 0;

  // Replaces abridged jobs by whole ones, for a few seconds at most and not past `deadline`.
  virtual void Unabridge(Repeated<v1::Job>& jobs, BootTime deadline) = 0;

  // Fails with ABORTED on a signal.
  virtual absl::Status Sleep(absl::Duration duration) = 0;

  // Whether the cluster's agents have answered in the head's place.
  virtual bool asked_agents() const = 0;
};

inline v1::ListJobsRequest UnfinishedJobs() {
  v1::ListJobsRequest request;
  request.add_states(v1::Job::RUNNING);
  request.add_states(v1::Job::CANCELLING);
  return request;
}

}  // namespace allstop::cli
