#include "common/os/pid_counter.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/os/files.h"

namespace allstop {
namespace {

std::optional<pid_t> ReadPid(const std::string& path) {
  pid_t pid = 0;
  return absl::SimpleAtoi(ReadFile(path).value_or(""), &pid) ? std::optional(pid) : std::nullopt;
}

}  // namespace

std::optional<pid_t> LastPid() { return ReadPid("/proc/sys/kernel/ns_last_pid"); }

std::optional<PidCounter> ReadPidCounter() {
  const std::optional<pid_t> last_pid = LastPid();
  if (!last_pid) return std::nullopt;
  const std::string counts = ReadFile("/proc/stat").value_or("");
  for (absl::string_view line : absl::StrSplit(counts, '\n')) {
    uint64_t forks = 0;
    if (absl::ConsumePrefix(&line, "processes ") && absl::SimpleAtoi(line, &forks) && forks > 0) {
      return PidCounter{*last_pid, forks};
    }
  }
  return std::nullopt;
}

std::optional<bool> WasHandedOutSince(pid_t pid, const PidCounter& then) {
  const std::optional<PidCounter> now = ReadPidCounter();
  const uint64_t pid_max = ReadPid("/proc/sys/kernel/pid_max").value_or(0);
  // The counter skips pids that are in use, so a round takes fewer forks than pid_max.
  if (!now || then.forks == 0 || now->forks - then.forks >= pid_max / 2) return std::nullopt;
  const bool started_over = now->last_pid < then.last_pid;
  return started_over ? pid > then.last_pid || pid <= now->last_pid
                      : pid > then.last_pid && pid <= now->last_pid;
}

}  // namespace allstop
