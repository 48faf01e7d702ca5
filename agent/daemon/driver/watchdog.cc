#include "agent/daemon/driver/watchdog.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <filesystem>

#include "agent/daemon/core/views.h"
#include "agent/watchdog/feeder.h"
#include "common/os/cgroup.h"
#include "common/os/files.h"
#include "common/os/log.h"
#include "common/os/system.h"
#include "common/part/start_keeper.h"

namespace allstop::agent {
namespace {

// Returns the device's number.
absl::StatusOr<dev_t> CheckIsDevice(const std::string& path) {
  struct stat about {};
  if (stat(path.c_str(), &about) != 0) return ErrnoError(path);
  if (!S_ISCHR(about.st_mode)) return Refused(path, " is not a device");
  return about.st_rdev;
}

// Without opening it, which would start its timer.
absl::Status CheckIsWatchdog(const std::string& path) {
  ASSIGN_OR_RETURN(const dev_t number, CheckIsDevice(path));
  std::error_code ignored;
  const std::string kind = std::filesystem::read_symlink(
      absl::StrCat("/sys/dev/char/", major(number), ":", minor(number), "/subsystem"), ignored);
  const bool is_the_default = number == makedev(10, 130);  // It is among the "misc" devices.
  return is_the_default || kind.ends_with("/watchdog") ? absl::OkStatus()
                                                       : Refused(path, " is not a watchdog");
}

}  // namespace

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
  return error_.ok() ? CheckIsWatchdog(driver_.config().watchdog_device) : error_;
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
  RETURN_IF_ERROR(CheckIsDevice(driver_.config().watchdog_device).status());
  // This starts the timer.
  ASSIGN_OR_RETURN(const Fd device, Open(driver_.config().watchdog_device, O_WRONLY | O_NOCTTY));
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
