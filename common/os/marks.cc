#include "common/os/marks.h"

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <functional>
#include <set>
#include <string_view>

#include "absl/strings/match.h"
#include "common/os/proc.h"

namespace allstop {
namespace {

constexpr int kMostPasses = 16;
// The highest bit of every mark.
constexpr int kMarkBit = 56;
constexpr std::string_view kLimitName = "Max file locks";
constexpr std::array kMarkedLimits = {RLIMIT_LOCKS, RLIMIT_RTTIME};

bool IsMark(uint64_t limit) { return limit >> kMarkBit == 1; }

// Unlike prlimit, this file is open to every user.
std::string LimitsOf(pid_t pid) { return ReadProc(pid, "limits"); }

bool Shows(const std::string& limits, Mark mark) {
  return absl::StrContains(limits, absl::StrCat(" ", mark, " "));
}

// It takes a tenth of the time of that file, but may not be allowed.
bool SurelyLacks(pid_t pid, Mark mark) {
  return std::ranges::all_of(kMarkedLimits, [&](auto resource) {
    rlimit limit{};
    return prlimit(pid, resource, nullptr, &limit) == 0 && limit.rlim_cur != mark;
  });
}

// A large machine has ten of these for each of its processes.
std::set<pid_t> KernelThreads() {
  constexpr pid_t kTheirParent = 2;
  const std::optional<ProcessStat> parent = ReadProcessStat(kTheirParent);
  if (!parent || parent->name != "kthreadd" || parent->parent != 0) return {};
  const std::vector<pid_t> threads = ChildrenOf(kTheirParent);
  return {threads.begin(), threads.end()};
}

}  // namespace

bool HasMark(pid_t pid, Mark mark) { return Shows(LimitsOf(pid), mark); }

bool HasSomeMark(pid_t pid) {
  const std::string limits = LimitsOf(pid);
  const size_t line = limits.find(kLimitName);
  return line != std::string::npos &&
         IsMark(std::strtoull(limits.c_str() + line + kLimitName.size(), nullptr, 10));
}

Mark MarkOf(const std::string& name) {
  return Mark{1} << kMarkBit | std::hash<std::string>()(name) >> (64 - kMarkBit);
}

bool SetMark(pid_t pid, Mark mark) {
  for (const auto resource : kMarkedLimits) {
    rlimit limit{};
    if (prlimit(pid, resource, nullptr, &limit) != 0) return false;
    const bool taken = IsMark(limit.rlim_cur) && limit.rlim_cur != mark;
    if (mark == 0 ? !taken : taken && resource == RLIMIT_LOCKS) continue;
    // A limit on real time that someone has chosen has to stay.
    if (resource == RLIMIT_RTTIME && limit.rlim_cur >> kMarkBit == 0) return false;
    limit.rlim_cur = mark == 0 ? limit.rlim_max : mark;
    if (prlimit(pid, resource, &limit, nullptr) != 0) return false;
    if (mark != 0) break;
  }
  return true;
}

std::optional<std::vector<ProcessId>> FindMarked(Mark mark) {
  std::vector<ProcessId> marked;
  std::set<pid_t> visited = KernelThreads();
  for (int pass = 0; pass < kMostPasses; ++pass) {
    const absl::StatusOr<std::vector<pid_t>> pids = ListPids();
    if (!pids.ok()) break;
    bool missed = false;
    for (const pid_t pid : *pids) {
      if (!visited.insert(pid).second || SurelyLacks(pid, mark)) continue;
      const std::string limits = LimitsOf(pid);
      if (!limits.empty() && !Shows(limits, mark)) continue;
      // The second look shows that the id is that of the marked process.
      const std::optional<ProcessId> id = IdOf(pid);
      if (id && HasMark(pid, mark) && IsAlive(*id)) {
        marked.push_back(*id);
      } else {
        missed = true;
      }
    }
    if (!missed || !marked.empty()) return marked;
  }
  return std::nullopt;
}

}  // namespace allstop
