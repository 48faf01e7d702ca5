#include "head/core/history/retention.h"

#include "common/model/abridge.h"
#include "common/model/history.h"
#include "head/core/jobs/job.h"
#include "head/core/jobs/job_table.h"

namespace allstop::head {
namespace {

constexpr size_t kExpiredPerBatch = 64;
constexpr size_t kTrimmedBytesPerBatch = size_t{4} << 20;
// A cancel shares its write with what expires in one tick.
constexpr size_t kExpiredBytesPerTick = size_t{4} << 20;
constexpr absl::Duration kShortestPause = absl::Milliseconds(500);
constexpr absl::Duration kLongestPause = absl::Minutes(1);

// Whether the look-up of a pinned id has ended, well or badly.
bool IsLookedUp(const JobTable& jobs, const std::string& id) {
  return jobs.look_ups().Result(id).has_value();
}

}  // namespace

void Retention::Tick() {
  JobTable& jobs = state_.jobs;
  const Revision before = state_.journal.latest();
  // A job that cannot be read is left as it is, and comes up again in a later batch.
  size_t bytes = 0;
  std::erase_if(expiring_, [&](const std::string& key) {
    const std::string id = IdInKey(key);
    if (bytes >= kExpiredBytesPerTick || !IsLookedUp(jobs, id)) return false;
    if (!jobs.Knows(id)) {
      next_search_ = state_.now() + kLongestPause;
    } else if (Job* job = jobs.Find(id); job != nullptr && job->moved_revision) {
      bytes += job->record->ByteSizeLong();
      Expire(*job);
    } else {
      state_.journal.Delete(key);
    }
    jobs.look_ups().Unpin(id);
    return true;
  });
  std::erase_if(trimming_, [&](const std::string& id) {
    if (!IsLookedUp(jobs, id)) return false;
    if (jobs.InMemory(id) != nullptr) Trim(jobs.at(id));
    jobs.look_ups().Unpin(id);
    return true;
  });
  if (state_.journal.latest() != before) batch_revision_ = state_.journal.latest();

  if (!trimming_.empty() || !state_.journal.Stored(batch_revision_)) return;
  trimming_ = state_.allowances.JobsInExcess(state_.settings.job_bytes, kTrimmedBytesPerBatch);
  for (const std::string& id : trimming_) jobs.Pin(id);
}

std::optional<Query> Retention::TakeSearch() {
  if (state_.now() < next_search_ || !expiring_.empty() ||
      !state_.journal.Stored(batch_revision_)) {
    return std::nullopt;
  }
  const absl::Duration retention = state_.settings.retention;
  next_search_ = state_.now() + std::clamp(retention / 10, kShortestPause, kLongestPause);
  const absl::Time cutoff = state_.aging.Cutoff(retention);
  if (cutoff == absl::InfinitePast()) return std::nullopt;
  return Query{.ranges = {EndedBy(cutoff)}, .most_records = kExpiredPerBatch};
}

void Retention::OnSearched(const absl::StatusOr<Page>& page) {
  if (!page.ok()) return;
  for (const auto& [key, empty] : page->records) {
    expiring_.push_back(key);
    state_.jobs.Pin(IdInKey(key));
  }
  if (page->resume_at) next_search_ = state_.now();
}

void Retention::Expire(Job& job) {
  job.parts.clear();
  wire::JobRecord& record = job.record.Edit(state_.journal);
  record.clear_pods_seen();
  v1::Job& stored = *record.mutable_job();
  stored.clear_spec();
  stored.clear_command();
  stored.clear_off_node_parts();
  stored.set_expired(true);
  state_.allowances.Note(record, 0);
  mover_.Move(job);
}

void Retention::Trim(Job& job) {
  if (job.record->job().expired()) return;
  v1::Job& stored = *job.record.Edit(state_.journal).mutable_job();
  stored.clear_command();
  DropBulk(*stored.mutable_spec());
  stored.set_abridged(true);
  state_.allowances.Note(*job.record, job.parts.size());
  mover_.Move(job);
}

}  // namespace allstop::head
