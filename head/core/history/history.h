#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/model/records.h"
#include "head/core/history/mover.h"
#include "head/core/history/retention.h"
#include "head/core/jobs/state.h"
#include "head/core/types/requests.h"

namespace allstop::head {

// The head's dealings with the history: what goes there, what is read back, and what expires.
class History {
 public:
  explicit History(JobState& state) : state_(state), mover_(state), retention_(state, mover_) {}

  absl::Status Load(const Records& records) { return mover_.Load(records); }
  void Tick();

  // The next read to start. The caller answers with OnRead, which returns the ids that it was for.
  std::optional<Query> TakeRead();
  std::vector<std::string> OnRead(const absl::StatusOr<Page>& page);

  // For a pinned id. Unset until the store has answered or failed.
  std::optional<absl::Status> ResultFor(const std::string& id) const;

  // These look up all ids of one request. Core has their contract.
  LookUpId Begin(std::vector<std::string> ids);
  std::optional<absl::Status> ResultOf(LookUpId id);
  void End(LookUpId id);

 private:
  struct LookUp {
    std::vector<std::string> ids;
    // So many of the ids, from the first, are known.
    size_t known = 0;
    size_t most_recalled_bytes = 0;
  };

  JobState& state_;
  Mover mover_;
  Retention retention_;
  std::map<LookUpId, LookUp> requests_;
  LookUpId last_id_ = 0;
  // The reads under way, in their order: the ids of a look-up, or none for a search of the index.
  std::deque<std::vector<std::string>> reads_;
};

}  // namespace allstop::head
