#include "head/core/jobs/cancels.h"

#include "common/base/printable.h"
#include "common/model/cancel_request.h"
#include "common/model/job_selector.h"
#include "common/model/outcome.h"
#include "common/model/requests.h"
#include "head/core/jobs/life_cycle.h"
#include "head/core/shared/blind_spots.h"
#include "head/core/shared/nodes.h"

namespace allstop::head {
namespace {

// A cancel whose caller waits, and which is over within this time, shares a write with its result.
constexpr absl::Duration kQuickCancel = absl::Milliseconds(5);

// Each canceller is on record with its first few reasons, also where the job was ending anyway.
void Cancel(JobState& state, Job& job, const wire::Cancel& cancel) {
  if (IsFinal(job.record->job().state())) return;
  const v1::Cause& cause = cancel.cause();
  const bool news =
      job.event_counts[{v1::Event::JOB_CANCELLING, cause.actor()}] < kMostCancelEvents &&
      job.cancels.emplace(cause.actor(), cause.reason()).second;
  if (!StopJob(state, job, cause, cancel.policy()) && news) {
    AddCauseEvent(state, job, v1::Event::JOB_CANCELLING, cause);
  }
}

void AddTombstones(JobState& state, std::vector<std::string> ids, const wire::Cancel& cancel,
                   Reach reach) {
  const std::string& actor = cancel.cause().actor();
  wire::Cancel kept = cancel;
  if (ids.size() > 1) kept.mutable_cause()->clear_reason();  // The event has it once.
  std::erase_if(ids, [&](const std::string& id) {
    return !state.tombstones.Add(state.journal, id, kept, reach == Reach::kOwnJobs ? actor : "");
  });
  if (ids.empty()) return;

  // One event for all, or a single request could push every other out of the log.
  const std::string others = absl::StrCat("and ", Count(ids.size() - 1, "other id"), ": ");
  AddEvent(state, {.kind = v1::Event::UNKNOWN_ID_CANCELLED,
                   .job_id = ids[0],
                   .actor = actor,
                   .detail = (ids.size() > 1 ? others : "") + cancel.cause().reason()});
}

// A mistyped name would select nothing, which reads as "all gone".
absl::Status CheckNamesExist(const JobState& state, const JobSelector& selector) {
  for (const std::string& name : selector.nodes()) {
    if (!state.nodes.contains(name)) return absl::NotFoundError("no such node: " + name);
  }
  return selector.node_set().empty() ? absl::OkStatus()
                                     : CheckSetExists(state, selector.node_set());
}

bool IsSelected(const JobSelector& selector, const Job& job) {
  const v1::Job& stored = job.record->job();
  const auto is_on = [&](const std::set<std::string>& nodes) {
    return std::ranges::any_of(job.parts, [&](const auto& entry) {
      return nodes.contains(entry.first) && TiesJobToNode(stored, entry.second.status());
    });
  };
  return !job.ended() && selector.Matches(stored, stored.state(), is_on);
}

void AddNodesWithLostParts(const JobSelector& selector, const Job& job,
                           std::set<std::string>& nodes) {
  const v1::Job& stored = job.record->job();
  const auto anywhere = [](const std::set<std::string>& /*nodes*/) { return true; };
  if (selector.nodes().empty() || !selector.Matches(stored, stored.state(), anywhere)) return;
  for (const auto& [node, part] : job.parts) {
    if (selector.nodes().contains(node) && IsLeftOnNode(stored, part.status())) nodes.insert(node);
  }
}

}  // namespace

absl::StatusOr<Cancelled> CancelJobs(JobState& state, const std::string& actor,
                                     const v1::CancelJobsRequest& request, Reach reach) {
  ASSIGN_OR_RETURN(const wire::Cancel cancel, CheckCancel(request, actor, state.wall));
  ASSIGN_OR_RETURN(std::vector<std::string> ids, CheckJobIds(request.job_ids()));
  std::optional<JobSelector> selector;
  std::set<std::string> unsearched;
  if (ids.empty()) {
    ASSIGN_OR_RETURN(selector,
                     JobSelector::Make(request.filter(), request.label_selector(), state.wall));
    RETURN_IF_ERROR(CheckNamesExist(state, *selector));
    if (reach == Reach::kOwnJobs) RETURN_IF_ERROR(CheckOwnersAre(request.filter(), actor));
    for (const auto& [id, job] : state.jobs.open()) {
      if (!CheckReach(job.record->job(), actor, reach).ok()) continue;
      IsSelected(*selector, job) ? ids.push_back(id)
                                 : AddNodesWithLostParts(*selector, job, unsearched);
    }
  }

  size_t unknown = 0;
  for (const std::string& id : ids) {
    const Job* job = state.jobs.Find(id);
    if (job == nullptr) ++unknown;
    if (job != nullptr) RETURN_IF_ERROR(CheckReach(job->record->job(), actor, reach));
  }
  if (reach == Reach::kOwnJobs && unknown > 0)
    RETURN_IF_ERROR(state.tombstones.CheckMayAdd(state.journal, actor, unknown));

  if (FromProto(request.timeout()) > kQuickCancel) state.journal.Linger(state.now() + kQuickCancel);
  Cancelled result;
  for (const std::string& id : ids) {
    Job* job = state.jobs.Find(id);
    if (job == nullptr) {
      result.unknown_ids.push_back(id);
    } else {
      result.job_ids.push_back(id);
      if (!request.dry_run()) Cancel(state, *job, cancel);
    }
  }
  if (!request.dry_run()) AddTombstones(state, result.unknown_ids, cancel, reach);
  if (!result.unknown_ids.empty() || selector) {
    const StringMap& labels =
        request.has_filter() ? request.filter().labels() : request.label_selector();
    for (const std::string& node : UnsearchedNodes(state, request.job_ids(), labels))
      unsearched.insert(node);
    result.unsearched_nodes.assign(unsearched.begin(), unsearched.end());
  }
  return result;
}

}  // namespace allstop::head
