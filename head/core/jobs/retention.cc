#include "head/core/jobs/retention.h"

#include "common/model/abridge.h"
#include "common/model/outcome.h"

namespace allstop::head {
namespace {

constexpr size_t kTrimmedBytesPerTick = size_t{4} << 20;

constexpr absl::Duration kShelvingInterval = absl::Milliseconds(500);
// A cancel shares its write with these.
constexpr int kMostRecords = 2500;
constexpr size_t kMostJobs = 64;

void ExpireJobs(JobState& state) {
  int records = 0;
  for (const std::string& id :
       state.jobs.AgingBy(state.aging.Cutoff(state.settings.retention), kMostJobs)) {
    Job& job = state.jobs.at(id);
    for (auto& [node, part] : job.parts) part.record.Erase(state.journal);
    records += 1 + static_cast<int>(job.parts.size());
    job.parts.clear();
    job.record.Edit(state.journal).clear_pods_seen();
    v1::Job& stored = *job.record.Edit(state.journal).mutable_job();
    stored.clear_spec();
    stored.clear_command();
    stored.clear_off_node_parts();
    stored.set_expired(true);
    state.allowances.Note(*job.record, 0);
    if (records >= kMostRecords) return;
  }
}

}  // namespace

void TrimFinishedJobs(JobState& state) {
  for (size_t bytes = 0; bytes < kTrimmedBytesPerTick;) {
    const std::optional<std::string> id = state.allowances.JobInExcess(state.settings.job_bytes);
    if (!id) return;
    Job& job = state.jobs.at(*id);
    v1::Job& stored = *job.record.Edit(state.journal).mutable_job();
    bytes += stored.ByteSizeLong();
    stored.clear_command();
    DropBulk(*stored.mutable_spec());
    stored.set_abridged(true);
    state.allowances.Note(*job.record, job.parts.size());
  }
}

void RetireJobs(JobState& state) {
  if (state.now() < state.next_shelving) return;
  const bool more = state.jobs.Shelve([&](const Job& job) {
    return IsFinal(job.record->job().state()) && state.journal.Stored(job.start_revision);
  });
  if (!more) state.next_shelving = state.now() + kShelvingInterval;
  ExpireJobs(state);
}

}  // namespace allstop::head
