#include "agent/daemon/driver/preemption_watcher.h"

#include "common/os/background.h"
#include "common/os/log.h"

namespace allstop::agent {

PreemptionWatcher::PreemptionWatcher(Driver& driver) : driver_(driver) {
  if (driver.config().preemption) timer_ = driver.loop().After({}, [this] { Look(); });
}

void PreemptionWatcher::Look() {
  InBackground(
      driver_.loop(), [source = driver_.config().preemption] { return source->Poll(); },
      [this](const auto& notice) { OnResult(notice); });
}

void PreemptionWatcher::OnResult(const absl::StatusOr<std::optional<absl::Duration>>& notice) {
  if (notice.ok()) {
    driver_.core().OnPreemptionNotice(*notice);
  } else if (!health_ || health_->ok()) {
    LogWarning("cannot read preemption notices: ", notice.status().message());
  }
  health_ = notice.status();
  timer_ = driver_.loop().After(driver_.config().preemption_interval, [this] { Look(); });
}

}  // namespace allstop::agent
