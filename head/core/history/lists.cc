#include "head/core/history/lists.h"

#include <algorithm>

#include "common/model/history.h"
#include "common/model/job_selector.h"
#include "common/model/outcome.h"
#include "head/core/history/mover.h"
#include "head/core/jobs/job.h"
#include "head/core/shared/nodes.h"
#include "head/core/types/paginate.h"
#include "head/core/types/requests.h"

namespace allstop::head {
namespace {

// A search goes on in the next page after so many jobs from any one place, so that it holds up no
// cancel.
constexpr size_t kJobsPerSearch = 1000;

bool IsWanted(const JobSelector& selector, const Job& job) {
  const v1::Job& stored = job.record->job();
  const auto is_on = [&](const std::set<std::string>& nodes) {
    return std::ranges::any_of(job.parts,
                               [&](const auto& part) { return nodes.contains(part.first); });
  };
  return !stored.expired() && selector.Matches(stored, stored.state(), is_on);
}

// The ids that one page may show, from all the places that have jobs.
struct Candidates {
  // A job in memory is at least as new as its record in the history.
  struct Entry {
    std::string id;
    const Job* job = nullptr;
    const std::string* history = nullptr;
  };

  void Add(const std::map<std::string, Job>& jobs, const std::string& after) {
    size_t room = kJobsPerSearch;
    for (auto next = jobs.upper_bound(after); next != jobs.end(); ++next, --room) {
      if (room == 0) return EndBefore(next->first);
      by_id[next->first] = {next->first, &next->second};
    }
  }

  void Add(const Page& page) {
    for (const auto& [key, value] : page.records) {
      const std::string id = IdInKey(key);
      by_id.try_emplace(id, Entry{.id = id, .history = &value});
    }
    if (page.resume_at) EndBefore(IdInKey(*page.resume_at));
  }

  void EndBefore(const std::string& id) { end = std::min(end.value_or(id), id); }

  std::map<std::string, Entry> by_id;
  // From this id on, some place has not been searched.
  std::optional<std::string> end;
};

}  // namespace

absl::StatusOr<std::optional<Query>> PlanListJobs(const JobState& state,
                                                  const v1::ListJobsRequest& request) {
  ASSIGN_OR_RETURN(const JobSelector selector, JobSelector::Make(request, state.wall));
  if (!selector.node_set().empty()) RETURN_IF_ERROR(CheckSetExists(state, selector.node_set()));
  ASSIGN_OR_RETURN(const std::string after, KeyBeforePage(request));
  if (selector.WantsOnlyUnfinishedJobs()) return std::nullopt;
  return Query{
      .ranges = {HistoryAfter(after)}, .most_records = kJobsPerSearch, .most_bytes = kPageBytes};
}

absl::StatusOr<v1::ListJobsResponse> ListJobs(const JobState& state,
                                              const v1::ListJobsRequest& request,
                                              const Page& history) {
  ASSIGN_OR_RETURN(const JobSelector selector, JobSelector::Make(request, state.wall));
  v1::ListJobsResponse response;
  size_t bytes = 0;
  const auto full = [&] { return bytes >= kPageBytes; };
  const auto take = [&](const Job& job) {
    if (!IsWanted(selector, job)) return false;
    v1::Job& shown = *response.add_jobs() = job.record->job();
    if (shown.has_command()) shown.mutable_command()->clear_environment();
    HideHookOutput(shown);
    // The environment counts too, since it was copied, and its memory is kept.
    bytes += job.record->job().ByteSizeLong();
    return true;
  };
  std::string& token = *response.mutable_next_page_token();
  if (selector.WantsOnlyUnfinishedJobs()) {
    ASSIGN_OR_RETURN(token, Paginate(state.jobs.open(), request, take, full));
    return response;
  }

  ASSIGN_OR_RETURN(const std::string after, KeyBeforePage(request));
  Candidates candidates;
  candidates.Add(state.jobs.open(), after);
  candidates.Add(state.jobs.finished(), after);
  candidates.Add(history);
  auto& by_id = candidates.by_id;
  if (candidates.end) by_id.erase(by_id.lower_bound(*candidates.end), by_id.end());
  absl::Status damage;
  const auto take_entry = [&](const Candidates::Entry& entry) {
    if (entry.job != nullptr) return take(*entry.job);
    const absl::StatusOr<wire::HistoryRecord> record = ParseHistory(entry.id, *entry.history);
    damage.Update(record.status());
    return record.ok() && record->has_job() && take(JobIn(*record));
  };
  ASSIGN_OR_RETURN(token, Paginate(by_id, request, take_entry, full));
  if (!damage.ok()) return CannotReadStore(damage);
  if (token.empty() && candidates.end)
    token = PageTokenAfter(by_id.empty() ? after : by_id.rbegin()->first);
  return response;
}

}  // namespace allstop::head
