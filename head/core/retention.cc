#include "head/core/retention.h"

#include "common/model/outcome.h"
#include "head/core/access.h"
#include "head/core/records.h"

namespace allstop::head {
namespace {

constexpr absl::Duration kShelvingInterval = absl::Milliseconds(500);
// A cancel shares its write with these.
constexpr int kMostRecords = 2500;
constexpr size_t kMostJobs = 64;

void ExpireJobs(State& state) {
  int records = 0;
  for (const std::string& id :
       state.jobs.AgingBy(state.aging.Cutoff(state.settings.retention), kMostJobs)) {
    Job& job = state.jobs.at(id);
    for (const auto& [node, part] : job.parts) DeleteRecord(state, part);
    records += 1 + static_cast<int>(job.parts.size());
    job.parts.clear();
    job.record.clear_pods_seen();
    v1::Job& stored = *job.record.mutable_job();
    stored.clear_spec();
    stored.clear_command();
    stored.clear_off_node_parts();
    stored.set_expired(true);
    Save(state, job);
    if (records >= kMostRecords) return;
  }
}

}  // namespace

void Retire(State& state) {
  if (state.now() < state.next_shelving) return;
  const bool more = state.jobs.Shelve([&](const Job& job) {
    return IsFinal(job.record.job().state()) && state.journal.Stored(job.start_revision);
  });
  if (!more) state.next_shelving = state.now() + kShelvingInterval;
  ExpireJobs(state);
  ExpireTokens(state);
}

}  // namespace allstop::head
