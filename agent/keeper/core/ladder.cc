#include "agent/keeper/core/ladder.h"

#include <utility>

namespace allstop::agent {
namespace {

// Events announce that things have gone. These only catch what slipped past a kill, and repeat a
// check that failed to run.
constexpr absl::Duration kRepeatKill = absl::Milliseconds(100);
constexpr absl::Duration kLookAgain = absl::Seconds(1);
// For a resumed ladder's own checks to answer, however little is left of its kill timeout.
constexpr absl::Duration kFirstChecks = absl::Seconds(5);

}  // namespace

void Ladder::Begin(BootTime now, absl::Duration grace) {
  kill_at_ = std::min(kill_at_, now + grace);
}

void Ladder::Resume(BootTime kill_at, bool killed) {
  kill_at_ = kill_at;
  killed_before_ = killed;
  signalled_ = true;
}

Ladder::Step Ladder::Next(BootTime now, Found found, absl::Duration kill_timeout) {
  wake_at_ = kNever;
  if (!begun() || gone_) return Step::kWait;
  if (found == Found::kNothing) {
    gone_ = true;
    return Step::kDeclareGone;
  }
  if (found == Found::kHopeless && !std::exchange(stuck_, true)) return Step::kDeclareStuck;
  if (now < kill_at_) {
    wake_at_ = std::min(kill_at_, now + kLookAgain);
    return std::exchange(signalled_, true) ? Step::kWait : Step::kSignal;
  }
  if (now >= next_kill_) {
    if (!killed_at_) {
      const BootTime earlier = std::max(kill_at_, now + kFirstChecks - kill_timeout);
      killed_at_ = killed_before_ ? std::min(now, earlier) : now;
    }
    next_kill_ = now + (stuck_ ? kLookAgain : kRepeatKill);
    return Step::kKill;
  }
  if (!stuck_ && now >= *killed_at_ + kill_timeout) {
    stuck_ = true;
    return Step::kDeclareStuck;
  }
  wake_at_ = next_kill_;
  return Step::kWait;
}

}  // namespace allstop::agent
