#include "agent/daemon/driver/watchdog.h"

#include <fcntl.h>
#include <unistd.h>

#include "agent/daemon/core/views.h"
#include "agent/watchdog/feeder.h"
#include "common/os/cgroup.h"
#include "common/os/files.h"
#include "common/os/log.h"
#include "common/os/system.h"
#include "common/part/start_keeper.h"

namespace allstop::agent {

Watchdog::Watchdog(Driver& driver)
    : driver_(driver),
      directory_(driver.config().WatchdogDirectory()),
      pulse_(driver.loop(), directory_, "agent") {
  if (directory_.empty()) return;
  error_ = MakeDirectories(directory_);
  others_beat_ = LatestPulse(directory_).has_value();
  observer_ = driver.Observe([this] { Tend(); });
}

std::optional<absl::Status> Watchdog::health() const {
  if (directory_.empty()) return std::nullopt;
  const std::string& device = driver_.config().watchdog_device;
  return access(device.c_str(), W_OK) == 0 ? error_ : ErrnoError(device);
}

void Watchdog::OnStop() {
  pulse_.End();
  if (!directory_.empty() && driver_.state().shutdown) RemovePulsesBefore(directory_, kNever);
}

void Watchdog::Tend() {
  const LeaseWatch& lease = driver_.state().lease;
  if (!pulse_.Beat(lease, others_beat_)) return;
  others_beat_ = RemovePulsesBefore(directory_, BootNow()) > 1;
  const absl::Status status = StartFeederIfNone();
  if (std::exchange(error_, status) != status && !status.ok()) {
    LogError("the watchdog is off: ", status.message());
  }
}

absl::Status Watchdog::StartFeederIfNone() {
  if (feeder_) return absl::OkStatus();
  RETURN_IF_ERROR(MakeDirectories(directory_));
  const absl::StatusOr<Fd> lock = LockPartDirectory(directory_);
  if (!lock.ok()) return absl::OkStatus();  // An earlier agent's feeder has it.
  const std::string cgroup = KeepersCgroup(driver_.state());
  if (!cgroup.empty()) RETURN_IF_ERROR(Cgroup(cgroup).Create());
  // This starts the timer.
  ASSIGN_OR_RETURN(const Fd device, Open(driver_.config().watchdog_device, O_WRONLY));
  absl::StatusOr<Child> feeder =
      Child::Spawn({.argv = {SiblingProgram("allstop-keeper"), kFeederOption, directory_},
                    .descriptors = {-1, -1, -1, device.get(), lock->get()},
                    .directories = {"/"},
                    .cgroup = cgroup});
  if (!feeder.ok()) {
    WriteAll(device.get(), "V").IgnoreError();  // Closing it then stops the timer.
    return feeder.status();
  }
  feeder_ = *std::move(feeder);
  feeder_watch_ = driver_.loop().WhenReadable(feeder_->pidfd().get(), [this] {
    feeder_watch_ = {};
    std::exchange(feeder_, std::nullopt)->Wait();
  });
  return absl::OkStatus();
}

}  // namespace allstop::agent
