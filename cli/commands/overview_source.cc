#include "cli/commands/overview_source.h"

#include <map>

#include "cli/client/job_source.h"
#include "common/os/system.h"

namespace allstop::cli {
namespace {

// A head that hangs is news, and is not waited for.
constexpr absl::Duration kFirstAnswerTime = absl::Seconds(5);
constexpr absl::Duration kHolderTime = absl::Seconds(10);
constexpr absl::Duration kHoldersStayFresh = absl::Seconds(10);
constexpr int kMostJobsWithParts = 1000;

}  // namespace

absl::StatusOr<wire::Overview> OverviewSource::Fetch() {
  ASSIGN_OR_RETURN(auto sets, session_.ListAll<v1::ListNodeSetsResponse>(v1::ListNodeSetsRequest(),
                                                                         kFirstAnswerTime));
  if (BootNow() >= holders_due_) {
    ASSIGN_OR_RETURN(
        holders_, session_.ListAll<v1::ListHoldersResponse>(v1::ListHoldersRequest(), kHolderTime));
    holders_due_ = BootNow() + kHoldersStayFresh;
  }
  ASSIGN_OR_RETURN(auto nodes, session_.ListAll<v1::ListNodesResponse>(v1::ListNodesRequest()));
  ASSIGN_OR_RETURN(auto jobs, session_.ListAll<v1::ListJobsResponse>(UnfinishedJobs()));
  wire::Overview overview;
  overview.mutable_node_sets()->Swap(sets.mutable_node_sets());
  overview.mutable_nodes()->Swap(nodes.mutable_nodes());
  overview.mutable_jobs()->Swap(jobs.mutable_jobs());
  *overview.mutable_holders() = holders_.holders();
  *overview.mutable_holder_errors() = holders_.errors();
  RETURN_IF_ERROR(AddParts(*overview.mutable_jobs()));
  return overview;
}

// Only its parts tell whether a job that is being cancelled has stalled.
absl::Status OverviewSource::AddParts(Repeated<v1::Job>& jobs) {
  v1::WaitJobsRequest request;
  request.mutable_timeout();
  std::map<std::string, v1::Job*> by_id;
  for (v1::Job& job : jobs) {
    if (job.state() != v1::Job::CANCELLING || request.job_ids_size() == kMostJobsWithParts)
      continue;
    request.add_job_ids(job.id());
    by_id[job.id()] = &job;
  }
  if (by_id.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto whole, session_.Call<v1::WaitJobsResponse>(request));
  for (const v1::Job& job : whole.jobs()) {
    v1::Job& listed = *by_id.at(job.id()) = job;
    if (listed.has_command()) listed.mutable_command()->clear_environment();
  }
  return absl::OkStatus();
}

}  // namespace allstop::cli
