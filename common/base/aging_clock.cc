#include "common/base/aging_clock.h"

namespace allstop {
namespace {

// The two clocks are not read at the same moment.
constexpr absl::Duration kJitter = absl::Seconds(1);
constexpr size_t kMostSettings = 64;

}  // namespace

void AgingClock::Advance(const Instant& now) {
  if (settings_.empty()) start_ = now.boot;
  const absl::Time read = now.wall - now.boot;
  absl::Time origin = read;
  // Where two settings are merged, the lower stands for both, which can only delay a deletion.
  while (!settings_.empty() && settings_.back().origin + kJitter >= read) {
    origin = std::min(origin, settings_.back().origin);
    settings_.pop_back();
  }
  settings_.push_back({origin, now.boot});
  if (settings_.size() > kMostSettings) {
    settings_[1].origin = settings_[0].origin;
    settings_.pop_front();
  }
}

absl::Time AgingClock::Cutoff(absl::Duration age) const {
  if (settings_.empty()) return absl::InfinitePast();
  const BootTime now = settings_.back().last_seen;
  if (now - start_ < std::min(age, kProbation)) return absl::InfinitePast();
  const auto lowest = std::ranges::find_if(
      settings_, [&](const Setting& setting) { return now - setting.last_seen <= age; });
  return lowest->origin + (now - age);
}

}  // namespace allstop
