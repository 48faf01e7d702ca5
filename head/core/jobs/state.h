// The jobs, on top of the shared state.
#pragma once

#include <deque>
#include <map>
#include <string>

#include "common/base/status.h"
#include "common/base/time.h"
#include "common/model/journal.h"
#include "head/core/jobs/allowances.h"
#include "head/core/jobs/job.h"
#include "head/core/jobs/job_table.h"
#include "head/core/jobs/tombstones.h"
#include "head/core/shared/state.h"

namespace allstop::head {

struct JobState : SharedState {
  JobTable jobs;
  Tombstones tombstones;
  Allowances allowances;

  // Jobs whose start_revision is not stored yet, oldest first.
  std::deque<std::string> deferred_starts;
  std::deque<DeferredMessage> deferred_confirmations;
  // By set. Its nodes are told once its last job's end is stored, and so after whoever waits.
  std::map<std::string, Revision> deferred_disarmings;
  // By job. It ends once this revision, which has its cause, is stored.
  std::map<std::string, Revision> deferred_ends;
  // Since when each of these jobs has had nothing left but to wait: for more nodes to be admitted,
  // for the word of nodes that may have a part after all, or for its deferred end.
  std::map<std::string, AwakeTime> awaiting_nodes_since;
};

// For an id in `node.open_jobs`.
inline const Part& PartOn(const JobState& state, const Node& node, const std::string& job_id) {
  return state.jobs.at(job_id).parts.at(node.name());
}

// Fails for an id that is malformed or has no job. As for JobTable::Find, the id has to be known.
absl::StatusOr<const Job*> FindJob(const JobState& state, const std::string& id);

}  // namespace allstop::head
