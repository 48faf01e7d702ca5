#pragma once

#include <deque>

#include "common/base/time.h"

namespace allstop {

// Tells which stamps of the wall clock are old, for those who then delete something. That clock can
// be wrong for a while in either direction: ahead, it makes every stamp look old, and behind, it
// makes stamps that will look old once it is put right. So ages are counted by the lowest setting
// that the clock has had for as long as the age in question, and a step only delays a deletion.
class AgingClock {
 public:
  // A process knows nothing of the settings before its start. It believes the one that it finds
  // once that has lasted this long, or for the age in question if that is shorter.
  static constexpr absl::Duration kProbation = absl::Hours(6);

  // For each reading that may have become a stamp.
  void Advance(const Instant& now);

  // A stamp no later than the result is at least `age` old. InfinitePast if none is known to be.
  absl::Time Cutoff(absl::Duration age) const;

 private:
  struct Setting {
    // What the wall clock would have shown at boot.
    absl::Time origin;
    BootTime last_seen;
  };

  BootTime start_;
  // Each is higher than the one before it, and was seen later.
  std::deque<Setting> settings_;
};

}  // namespace allstop
