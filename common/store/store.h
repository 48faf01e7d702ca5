// The seam to durable storage.
#pragma once

#include "common/base/status.h"
#include "common/model/journal.h"
#include "common/model/records.h"

namespace allstop {

// Methods block, and are called from one thread at a time.
class Store {
 public:
  virtual ~Store() = default;

  // Sees every write that has succeeded. It takes as long as what it returns, however large the
  // store is. Damage that could hide a record is an error, as far as the store can tell.
  virtual absl::StatusOr<Page> Read(const Query& query) = 0;

  // All or nothing. On success the changes survive a power cut. After a failure they may still be
  // stored, but never on top of a later write.
  virtual absl::Status Write(const Changes& changes) = 0;

  // What a daemon starts with, and what a copy of the store needs.
  absl::StatusOr<Records> Load() { return ReadWhole(Query::AllButHistory()); }
  absl::StatusOr<Records> LoadWithHistory() { return ReadWhole(Query::Everything()); }

 private:
  absl::StatusOr<Records> ReadWhole(const Query& query);
};

}  // namespace allstop
