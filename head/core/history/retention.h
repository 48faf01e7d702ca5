#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/base/time.h"
#include "common/model/journal.h"
#include "common/model/records.h"
#include "head/core/history/mover.h"
#include "head/core/jobs/job.h"
#include "head/core/jobs/state.h"

namespace allstop::head {

// Makes finished jobs smaller. Each is looked up for that, a batch at a time.
//
// One that ended longer ago than the retention expires. It keeps only what says how it ended, so
// its id stays taken, and a late cancel or wait still gets the truth. And once an owner's finished
// jobs exceed their allowance, the oldest are trimmed: they lose their long commands and labels.
class Retention {
 public:
  Retention(JobState& state, Mover& mover) : state_(state), mover_(mover) {}

  void Tick();

  // The search for jobs that are due to expire, if it is time for one. The caller answers with
  // OnSearched.
  std::optional<Query> TakeSearch();
  void OnSearched(const absl::StatusOr<Page>& page);

 private:
  void Expire(Job& job);
  void Trim(Job& job);

  JobState& state_;
  Mover& mover_;
  // Not at once, since a head makes its first write before it can start a read.
  AwakeTime next_search_ = absl::Milliseconds(500);
  // No batch begins until the last one is stored.
  Revision batch_revision_ = 0;
  // The jobs of both batches are pinned. Those that expire are named by their keys in the index.
  std::vector<std::string> expiring_;
  std::vector<std::string> trimming_;
};

}  // namespace allstop::head
