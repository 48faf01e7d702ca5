#include "agent/keeper/core/service_ending.h"

#include <algorithm>
#include <utility>

namespace allstop::agent {
namespace {

// A client may be one of the part's own, whose death the service has yet to notice.
constexpr absl::Duration kHangUpTime = absl::Milliseconds(200);

}  // namespace

ServiceEnding::Step ServiceEnding::Next(BootTime now, bool in_use, bool kill) {
  if (in_use && !ending_) {
    let_go_at_ = std::min(let_go_at_, now + kHangUpTime);
    return now >= let_go_at_ ? Step::kLetGo : Step::kWait;
  }
  const bool first = !std::exchange(ending_, true);
  if (kill) return Step::kKill;
  return first ? Step::kSignal : Step::kWait;
}

}  // namespace allstop::agent
