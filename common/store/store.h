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

  virtual absl::StatusOr<Records> Load() = 0;

  // All or nothing. On success the changes survive a power cut. After a failure they may still be
  // stored, but never on top of a later write.
  virtual absl::Status Write(const Changes& changes) = 0;
};

// Stores what the journal holds, before there is an event loop to keep free.
absl::Status WriteNow(Store& store, Journal& journal);

}  // namespace allstop
