#pragma once

#include <deque>
#include <set>
#include <string>
#include <utility>

#include "allstop/internal/v1/head_store.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/base/time.h"
#include "common/model/journal.h"
#include "common/model/records.h"
#include "head/core/jobs/job.h"
#include "head/core/jobs/state.h"

namespace allstop::head {

// Moves finished jobs from memory to the history, and back when they are looked up.
// common/model/history.h has the keys, and says why a job is always in one place or the other.
class Mover {
 public:
  explicit Mover(JobState& state) : state_(state) {}

  // Call it once the jobs are loaded. Finished ones among them are moved like any other.
  absl::Status Load(const Records& records);

  // Moves some of the jobs that are due, and lets go of those that nobody needs.
  void Tick();

  // Writes a finished job to the history. Whoever changes one has to call this in the same event,
  // since the change would otherwise bring back the job's live record without its parts.
  void Move(Job& job);

  // Puts what a look-up has found into memory.
  absl::Status Recall(const std::string& id, const std::string& value);

 private:
  void MoveSome();
  void DropUnneeded();

  JobState& state_;
  // The finished jobs that have yet to be moved, and when each is due.
  std::deque<std::pair<AwakeTime, std::string>> due_;
  // The next batch waits for this, so that a cancel shares its write with one batch at most.
  Revision batch_revision_ = 0;
  // The jobs that are both in the history and in memory.
  std::set<std::string> moved_;
};

// Parses the value of HistoryKey(id).
absl::StatusOr<wire::HistoryRecord> ParseHistory(const std::string& id, const std::string& value);

wire::HistoryRecord HistoryOf(const Job& job);
// For a record that has a job.
Job JobIn(const wire::HistoryRecord& history);

}  // namespace allstop::head
