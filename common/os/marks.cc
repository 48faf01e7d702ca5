#include "common/os/marks.h"

#include <sys/resource.h>

#include <cstdlib>
#include <set>
#include <string_view>

#include "absl/strings/match.h"
#include "common/os/proc.h"
#include "common/os/system.h"

namespace allstop {
namespace {

constexpr int kMostPasses = 16;
// The highest bit of every mark.
constexpr int kMarkBit = 56;
constexpr std::string_view kLimitName = "Max file locks";

// Unlike prlimit, this file is open to every user.
std::string LimitsOf(pid_t pid) { return ReadProc(pid, "limits"); }

bool Shows(const std::string& limits, Mark mark) {
  return absl::StrContains(limits, absl::StrCat(" ", mark, " "));
}

}  // namespace

bool HasMark(pid_t pid, Mark mark) { return Shows(LimitsOf(pid), mark); }

bool HasSomeMark(pid_t pid) {
  const std::string limits = LimitsOf(pid);
  const size_t line = limits.find(kLimitName);
  return line != std::string::npos &&
         std::strtoull(limits.c_str() + line + kLimitName.size(), nullptr, 10) >> kMarkBit == 1;
}

Mark NewMark() { return Mark{1} << kMarkBit | std::stoull(RandomHex(7), nullptr, 16); }

bool SetMark(pid_t pid, Mark mark) {
  rlimit limit{};
  if (prlimit(pid, RLIMIT_LOCKS, nullptr, &limit) != 0) return false;
  limit.rlim_cur = mark == 0 ? limit.rlim_max : mark;
  return prlimit(pid, RLIMIT_LOCKS, &limit, nullptr) == 0;
}

std::optional<std::vector<ProcessId>> FindMarked(Mark mark) {
  std::vector<ProcessId> marked;
  std::set<pid_t> visited;
  for (int pass = 0; pass < kMostPasses; ++pass) {
    const absl::StatusOr<std::vector<pid_t>> pids = ListPids();
    if (!pids.ok()) break;
    bool missed = false;
    for (const pid_t pid : *pids) {
      if (!visited.insert(pid).second) continue;
      const std::optional<ProcessId> id = IdOf(pid);
      const std::string limits = LimitsOf(pid);
      const bool has_mark = Shows(limits, mark);
      if (id && has_mark && IsAlive(*id)) {
        marked.push_back(*id);
      } else if (has_mark || limits.empty()) {
        missed = true;
      }
    }
    if (!missed || !marked.empty()) return marked;
  }
  return std::nullopt;
}

}  // namespace allstop
