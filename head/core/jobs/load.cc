#include "head/core/jobs/load.h"

#include <algorithm>

#include "common/base/find.h"
#include "common/model/outcome.h"
#include "head/core/jobs/job.h"
#include "head/core/jobs/life_cycle.h"

namespace allstop::head {
namespace {

// False if the job's set is missing.
bool ResumeJob(JobState& state, Job& job) {
  const auto has_used_ssh = [](const auto& named) {
    return !named.second.record->ssh_nodes().empty();
  };
  const v1::Job& stored = job.record->job();
  const bool only_end_is_due =
      !job.parts.empty() && stored.has_cause() && OffNodePartsAreGone(stored);
  if (job.open_parts == 0 && (only_end_is_due || AwaitsNodes(job.spec(), job.parts.size()) ||
                              std::ranges::any_of(job.parts, has_used_ssh))) {
    state.awaiting_nodes_since[job.id()] = state.now();
  }
  if (job.record->job().node_set().empty()) return true;
  NodeSet* set = Find(state.sets, job.record->job().node_set());
  if (set != nullptr) ++set->open_jobs;
  return set != nullptr;
}

}  // namespace

absl::Status LoadJobs(JobState& state, const Records& records) {
  RETURN_IF_ERROR(ForEachRecord<wire::PartRecord>(records, kPartPrefix, [&](const auto& record) {
    return records.contains(kJobPrefix + record.job_id());
  }));

  RETURN_IF_ERROR(ForEachRecord<wire::JobRecord>(records, kJobPrefix, [&](const auto& record) {
    const std::string& id = record.job().id();
    Job& job = state.jobs.Add(Job(record));
    ForEachRecord<wire::PartRecord>(records, kPartPrefix + id + "/", [&](const auto& part) {
      AttachPart(state, job, part);
      return true;
    }).IgnoreError();  // Each has been parsed above.
    state.allowances.Note(record, job.parts.size());
    return job.ended() || ResumeJob(state, job);
  }));

  return state.tombstones.Load(records);
}

}  // namespace allstop::head
