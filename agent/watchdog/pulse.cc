#include "agent/watchdog/pulse.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <vector>

#include "absl/strings/numbers.h"
#include "common/model/policy.h"
#include "common/os/files.h"
#include "common/os/system.h"

namespace allstop::agent {
namespace {

// By path.
std::map<std::string, BootTime> ReadPulses(const std::string& directory) {
  std::map<std::string, BootTime> pulses;
  for (const std::string& name : ListDirectory(directory).value_or(std::vector<std::string>())) {
    const std::string path = absl::StrCat(directory, "/", name);
    if (int64_t time = 0; absl::SimpleAtoi(ReadFile(path).value_or(""), &time)) {
      pulses[path] = absl::Milliseconds(time);
    }
  }
  return pulses;
}

}  // namespace

bool Pulse::Beat(const LeaseWatch& lease, bool even_if_unarmed) {
  if (path_.empty()) return false;
  // A lease without end would outlast this process, and no later pulse could ever run out.
  const bool armed =
      lease.lease() && lease.lease()->armed() && !KeepsJobsWithoutHead(lease.policy());
  if (!even_if_unarmed && !armed) {
    End();
    return false;
  }
  const BootTime now = BootNow();
  if (now < next_beat_) return false;
  // A pause that is shorter than the lease harms nothing, and neither does one within a hold.
  const BootTime until =
      std::max(now + LeaseWithSlack(lease.policy()), lease.lease() ? lease.deadline() : now);
  // Written in place, so that a full file system cannot make a running process look stopped.
  if (const absl::StatusOr<Fd> file = Open(path_, O_WRONLY | O_CREAT); file.ok()) {
    WriteAll(file->get(),
             absl::StrCat(absl::Dec(absl::ToInt64Milliseconds(until), absl::kZeroPad20)))
        .IgnoreError();
  }
  may_exist_ = true;
  next_beat_ = now + std::min(HeartbeatInterval(lease.policy()), absl::Seconds(1));
  timer_ = loop_.At(next_beat_, [] {});
  return true;
}

void Pulse::End() {
  if (std::exchange(may_exist_, false) && !path_.empty()) unlink(path_.c_str());
  next_beat_ = {};
}

std::optional<BootTime> LatestPulse(const std::string& directory) {
  std::optional<BootTime> latest;
  for (const auto& [path, time] : ReadPulses(directory)) {
    latest = std::max(latest.value_or(time), time);
  }
  return latest;
}

size_t RemovePulsesBefore(const std::string& directory, BootTime time) {
  std::map<std::string, BootTime> pulses = ReadPulses(directory);
  std::erase_if(pulses, [time](const auto& pulse) {
    return pulse.second < time && unlink(pulse.first.c_str()) == 0;
  });
  return pulses.size();
}

}  // namespace allstop::agent
