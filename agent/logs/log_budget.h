// One limit for the logs of all of a node's parts. Each keeper enforces it before it writes, so it
// holds however fast jobs write, and without an agent.
//
// They share two files in the state directory. `log-limit` has the limit, as the agent last set it.
// `log-tally` has a byte for each 4 KiB that the logs may be taking up: a writer appends to it
// first, which needs no lock, and whoever finds it too long measures the logs and drops the oldest.
#pragma once

#include <cstdint>
#include <string>

#include "common/base/status.h"
#include "common/base/time.h"

namespace allstop::agent {

inline constexpr int64_t kUsualLogTotalBytes = int64_t{1} << 30;

// Its methods use the disk, so they are not for a main loop.
class LogBudget {
 public:
  explicit LogBudget(std::string state_directory) : directory_(std::move(state_directory)) {}

  absl::Status SetLimit(int64_t total_bytes);

  // Whether `bytes` more may be written, if need be in place of the node's oldest output. They may
  // not if that would still leave the disk short of the room that is kept for records.
  bool Take(int64_t bytes);

  // Drops what is over the limits although nobody writes, as when something else fills the disk.
  // Returns false if the disk stays short of room.
  bool Enforce();

 private:
  int64_t Tally(int64_t units) const;
  int64_t Excess(int64_t units, int64_t coming_bytes) const;
  bool MakeRoom(int64_t coming_bytes);
  void DropOldest(int tally, int64_t coming_bytes) const;

  std::string directory_;
  // Zero until it has been read.
  int64_t limit_ = 0;
  // What has been put on the tally, and not yet written.
  int64_t credit_ = 0;
  // After a vain attempt to make room, none is made before this.
  BootTime retry_at_;
};

}  // namespace allstop::agent
