#include "agent/watchdog/feeder.h"

#include <linux/watchdog.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <optional>

#include "agent/watchdog/pulse.h"
#include "common/os/files.h"
#include "common/os/memory_protection.h"
#include "common/os/system.h"

namespace allstop::agent {
namespace {

constexpr int kDeviceFd = 3;
constexpr int64_t kLongestTimeoutSeconds = 3600;

// Each device has its own limits. One that takes no timeout at all is only fed.
void Feed(absl::Duration left) {
  const int64_t wanted = std::min(absl::ToInt64Seconds(left) + 1, kLongestTimeoutSeconds);
  for (auto seconds = static_cast<int>(wanted); seconds >= 2; seconds /= 2) {
    if (int granted = seconds; ioctl(kDeviceFd, WDIOC_SETTIMEOUT, &granted) == 0) break;
  }
  WriteAll(kDeviceFd, ".").IgnoreError();
}

// False for a driver with "nowayout", whose timer cannot be stopped.
bool StopTimer() {
  int option = WDIOS_DISABLECARD;
  if (ioctl(kDeviceFd, WDIOC_SETOPTIONS, &option) != 0 && errno == EBUSY) return false;
  WriteAll(kDeviceFd, "V").IgnoreError();  // Tells the driver that the device is closed on purpose.
  return true;
}

}  // namespace

int RunFeeder(const std::string& directory) {
  ProtectFromMemoryPressure();
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGTERM);
  sigprocmask(SIG_BLOCK, &stop, nullptr);
  const timespec interval = absl::ToTimespec(absl::Milliseconds(500));
  do {
    const std::optional<BootTime> latest = LatestPulse(directory);
    if (!latest && StopTimer()) return 0;
    const absl::Duration left = latest ? *latest - BootNow() : absl::Minutes(1);
    if (left > absl::ZeroDuration()) Feed(left);
  } while (sigtimedwait(&stop, nullptr, &interval) != SIGTERM);
  StopTimer();
  return 0;
}

}  // namespace allstop::agent
