#include "agent/keeper/driver/oom_watch.h"

#include <csignal>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/os/files.h"
#include "common/os/system.h"

namespace allstop::agent {
namespace {

// A large victim takes a while to die, and a launcher to notice.
constexpr absl::Duration kDyingTime = absl::Seconds(10);

struct Victims {
  int64_t count = 0;
  // They were all the part's.
  bool own = false;
};

std::optional<int64_t> VictimsIn(const std::string& path) {
  const std::pair<std::string, std::string> halves =
      absl::StrSplit(ReadFile(path).value_or(""), "\noom_kill ");
  int64_t count = 0;
  const bool found = absl::SimpleAtoi(halves.second.substr(0, halves.second.find('\n')), &count);
  return found ? std::optional(count) : std::nullopt;
}

Victims CountVictims(const std::optional<Cgroup>& cgroup) {
  // The part's own group need not exist yet, so the one above it decides where to look.
  const std::string parent = cgroup ? DirectoryOf(cgroup->path()) : "/";
  const std::string passed_down = ReadFile(parent + "/cgroup.subtree_control").value_or("");
  if (cgroup && absl::StrContains(passed_down, "memory")) {
    return {VictimsIn(cgroup->path() + "/memory.events").value_or(0), /*own=*/true};
  }
  for (std::string path = parent; Exists(path + "/cgroup.procs"); path = DirectoryOf(path)) {
    if (const auto count = VictimsIn(path + "/memory.events")) return {*count};
  }
  return {VictimsIn("/proc/vmstat").value_or(0)};
}

}  // namespace

void OomWatch::Sample(const std::optional<Cgroup>& cgroup) {
  const BootTime now = BootNow();
  if (!samples_.empty() && now - samples_.back().first < kDyingTime / 4) return;
  samples_.emplace_back(now, CountVictims(cgroup).count);
  while (samples_.size() > 1 && now - samples_[1].first > kDyingTime) samples_.pop_front();
}

// Among a wider group's victims, only a command that has died of SIGKILL is taken to be one.
bool OomWatch::Explains(const std::optional<Cgroup>& cgroup, int exit_code) const {
  if (exit_code == 0 || samples_.empty()) return false;
  const Victims victims = CountVictims(cgroup);
  return victims.count > samples_.front().second && (victims.own || exit_code == 128 + SIGKILL);
}

}  // namespace allstop::agent
