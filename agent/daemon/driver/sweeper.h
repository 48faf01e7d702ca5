#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/daemon/driver/driver.h"
#include "agent/daemon/driver/pinned_parts.h"
#include "common/base/aging_clock.h"

namespace allstop::agent {

// Removes the logs and receipts of parts that have been gone for longer than the retention. What is
// left of a record still keeps its part from starting.
//
// A sweep walks the history's index by end time in batches. For each it looks the parts up, removes
// their files, and has the core expire their records. What fails is left for the next sweep.
class Sweeper {
 public:
  explicit Sweeper(Driver& driver);

 private:
  void ReadIndex();
  void OnIndexRead(const absl::StatusOr<Page>& page);
  void RemoveFiles();
  void OnRemoved(const std::vector<std::string>& keys);

  Driver& driver_;
  AgingClock clock_;
  Subscription readings_;
  // What the next step waits for.
  Subscription wait_;
  // The current batch: its keys in the index, and their parts. Empty between sweeps.
  std::vector<std::string> keys_;
  std::optional<PinnedParts> parts_;
};

}  // namespace allstop::agent
