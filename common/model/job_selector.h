#pragma once

#include <algorithm>
#include <set>
#include <string>

#include "allstop/v1/job_service.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/base/time.h"
#include "common/model/outcome.h"

namespace allstop {

// The conditions of a request that selects jobs, checked and ready to be applied.
//
// A server ignores fields that it does not know, and a cancel without one of its conditions ends
// too much. So a new condition needs a new field in place of `filter`, as that came in place of
// labels.
class JobSelector {
 public:
  // A job has to match `filter` and have the `labels`. Its age counts as of `now`.
  static absl::StatusOr<JobSelector> Make(const v1::JobFilter& filter, const StringMap& labels,
                                          absl::Time now);
  static absl::StatusOr<JobSelector> Make(const v1::ListJobsRequest& request, absl::Time now);

  // `job` is a Job or a JobHeader. `is_on(nodes)` says whether it counts as being on one of them.
  template <typename Job, typename IsOn>
  bool Matches(const Job& job, v1::Job::State state, const IsOn& is_on) const {
    return Allows(filter_.states(), state) && Allows(filter_.owners(), job.owner()) &&
           (filter_.node_set().empty() || filter_.node_set() == job.node_set()) &&
           FromProto(job.create_time()) <= created_by_ &&
           MatchesLabels(job.spec().labels(), filter_.labels()) &&
           MatchesLabels(job.spec().labels(), labels_) && (nodes_.empty() || is_on(nodes_));
  }

  bool WantsOnlyUnfinishedJobs() const;
  const std::string& node_set() const { return filter_.node_set(); }
  const std::set<std::string>& nodes() const { return nodes_; }

 private:
  template <typename Choices, typename Value>
  static bool Allows(const Choices& choices, const Value& value) {
    return choices.empty() || std::find(choices.begin(), choices.end(), value) != choices.end();
  }

  v1::JobFilter filter_;
  StringMap labels_;
  std::set<std::string> nodes_;
  absl::Time created_by_ = absl::InfiniteFuture();
};

// Whether a cancel by the part's node is for its job. A job that runs on without a node is not that
// node's to cancel. One that is ending stays selected, so that a repeated cancel reports on all of
// it.
inline bool TiesJobToNode(const v1::Job& job, const v1::Part& part) {
  return job.has_cause() || !(IsGone(part.outcome()) || part.has_lost());
}

// Whether the part still keeps its node from being shown free, although its job has given it up.
inline bool IsLeftOnNode(const v1::Job& job, const v1::Part& part) {
  return !TiesJobToNode(job, part) && !IsGone(part.outcome());
}

// A user's filter selects only its own jobs, so another owner in it would quietly select none.
absl::Status CheckOwnersAre(const v1::JobFilter& filter, const std::string& user);

// Whether one of the job's own nodes is among `nodes`.
bool RunsOnAny(const v1::JobSpec& spec, const std::set<std::string>& nodes);

}  // namespace allstop
