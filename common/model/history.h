// What is finished leaves a daemon's memory, and stays in its store as history. In one write its
// live records are deleted, and it gets a record by its id and an entry in the index by end time.
// It leaves memory only once that write is stored, so it is always in one place or the other.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "common/base/status.h"
#include "common/base/time.h"
#include "common/model/records.h"

namespace allstop {

// The key of a finished job or part, and the keys of all whose ids come after `id`.
std::string HistoryKey(const std::string& id);
KeyRange HistoryAfter(const std::string& id);

// The index has an empty record for each item that has yet to expire.
std::string EndTimeKey(absl::Time end_time, const std::string& id);
KeyRange EndedBy(absl::Time cutoff);

// For a key of either kind.
std::string IdInKey(const std::string& key);

// Keeps track of the ids for which a core's memory tells the whole truth. It does no I/O.
//
// An id that is not in memory may be in the history, so whoever has to know pins the id and waits
// for its Result. From then on, and until it is unpinned, an id that is not in memory is not in the
// store either. That holds as long as the core drops no pinned item from memory, and the driver
// does reads and writes in the order in which they were taken.
class LookUps {
 public:
  // Pins are counted. An id that is `in_memory` needs no read.
  void Pin(const std::string& id, bool in_memory);
  void Unpin(const std::string& id);
  bool IsPinned(const std::string& id) const { return pins_.contains(id); }

  // For a pinned id. Unset until the store has answered. An error means that a read has failed or
  // is taking too long, and lasts until one succeeds: the id is tried for as long as it is pinned.
  std::optional<absl::Status> Result(const std::string& id) const;

  // While this is false, TakeRead has to be called at each tick.
  bool idle() const {
    return !under_way_ && waiting_.empty() && to_split_.empty() && failed_.empty();
  }

  // The next read to start, if it is time for one. The caller answers with OnRead. A read comes
  // after the writes before it, so behind one that is `write_overdue` it is late from its start.
  std::optional<Query> TakeRead(AwakeTime now, bool write_overdue = false);

  // Calls `use(id, value)` for each record found that is still wanted. The core puts it into memory
  // unless it has that id already, and returns an error if the value is damaged.
  using Use = std::function<absl::Status(const std::string& id, const std::string& value)>;
  void OnRead(const absl::StatusOr<Page>& page, AwakeTime now, const Use& use);

 private:
  struct Pinned {
    int count = 0;
    std::optional<absl::Status> result;
  };
  struct Read {
    std::set<std::string> ids;
    AwakeTime started;
    bool overdue = false;
  };

  bool IsWanted(const std::string& id) const;

  std::map<std::string, Pinned> pins_;
  std::set<std::string> waiting_;
  // These were read together with a damaged record. Each is read again alone, and at once.
  std::deque<std::string> to_split_;
  // These have an error for their result, and are tried again one at a time.
  std::deque<std::string> failed_;
  AwakeTime retry_at_;
  std::optional<Read> under_way_;
};

}  // namespace allstop
