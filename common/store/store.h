// The seam to durable storage: ordered keys, with protobuf messages as values.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "common/base/status.h"

namespace allstop {

// Raised, with a migration, when an older release could not read what a newer one stores.
inline constexpr int kStoreFormat = 1;

using Records = std::map<std::string, std::string>;

// A key without a value is deleted.
using Changes = std::map<std::string, std::optional<std::string>>;

// Methods block, and are called from one thread at a time.
class Store {
 public:
  virtual ~Store() = default;

  virtual absl::StatusOr<Records> Load() = 0;

  // All or nothing. On success the changes survive a power cut. After a failure they may still be
  // stored, but never on top of a later write.
  virtual absl::Status Write(const Changes& changes) = 0;
};

}  // namespace allstop
