#include "head/core/jobs/attempts.h"

#include <vector>

#include "common/model/host_range.h"
#include "common/model/outcome.h"
#include "head/core/jobs/life_cycle.h"
#include "head/core/shared/blind_spots.h"

namespace allstop::head {

absl::Status EndEarlierAttempts(JobState& state, const std::string& owner, const v1::JobSpec& spec,
                                const NodeSet& set, const wire::AdmissionRequest* admission) {
  if (!spec.has_attempt()) return absl::OkStatus();
  const v1::Attempt& attempt = spec.attempt();
  std::vector<Job*> earlier;
  for (auto& [id, job] : state.jobs.open()) {
    const v1::Attempt& other = job.spec().attempt();
    if (job.ended() || other.name() != attempt.name() || job.record->job().owner() != owner)
      continue;
    if (other.number() >= attempt.number()) {
      return absl::AlreadyExistsError(
          absl::StrCat("the attempt ", other.number(), " of ", attempt.name(), " is under way as ",
                       id, ", so the attempt ", attempt.number(), " cannot start"));
    }
    earlier.push_back(&job);
  }

  v1::Cause cause =
      MakeCause(v1::Cause::REQUESTED, "",
                absl::StrCat("the attempt ", attempt.number(), " replaces it"), state.wall);
  cause.set_actor(owner);
  for (Job* job : earlier) {
    const v1::Job& stored = job->record->job();
    const bool may_end =
        admission == nullptr ||
        (stored.node_set() == set.name() && stored.command().user() == admission->command().user());
    // A ladder that is under way keeps its grace.
    if (may_end && !stored.has_cause()) StopJob(state, *job, cause, {});
  }
  if (!earlier.empty()) {
    return WithReason(Refused("the earlier attempt ", earlier[0]->id(), " is not gone yet"),
                      reason::kEarlierAttempt);
  }
  Repeated<std::string> last_id;
  *last_id.Add() = absl::StrCat(attempt.name(), ".", attempt.number() - 1);
  const std::vector<std::string> unsearched = UnsearchedNodes(state, last_id, {});
  if (unsearched.empty()) return absl::OkStatus();
  return WithReason(Refused(FormatHosts(unsearched),
                            " may have an earlier attempt that this head does not know, ",
                            "until its agent connects or an admin runs `allstop node confirm-off`"),
                    reason::kEarlierAttempt);
}

}  // namespace allstop::head
