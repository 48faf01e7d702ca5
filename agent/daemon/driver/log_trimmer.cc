#include "agent/daemon/driver/log_trimmer.h"

#include "common/os/background.h"

namespace allstop::agent {
namespace {

constexpr absl::Duration kInterval = absl::Seconds(3);

}  // namespace

void LogTrimmer::Trim() {
  InBackground(
      driver_.loop(),
      [this, limit = driver_.config().log_total_bytes] {
        budget_.SetLimit(limit).IgnoreError();  // On a full disk, the next round tries again.
        return budget_.Enforce();
      },
      [this](bool has_room) {
        // An idle agent writes nothing, so it would not find out that its store has no room.
        if (!has_room) driver_.core().ProbeStore();
        timer_ = driver_.loop().After(kInterval, [this] { Trim(); });
      });
}

}  // namespace allstop::agent
