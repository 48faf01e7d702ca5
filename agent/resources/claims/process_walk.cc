#include "agent/resources/claims/process_walk.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "common/base/printable.h"
#include "common/os/files.h"
#include "common/os/pid_counter.h"
#include "common/os/proc.h"
#include "common/os/system.h"

namespace allstop::resources {
namespace {

// The kernel gives the first namespace this name on every machine.
constexpr char kInitialPidNamespace[] = "pid:[4026531836]";

// For the rounds after the first.
constexpr absl::Duration kPatience = absl::Seconds(1);
// Beyond this many, listing /proc is quicker than trying each new pid.
constexpr pid_t kMostTried = 256;

void ListMembers(const std::string& group, std::map<pid_t, std::string>& members) {
  for (const pid_t pid : ParsePids(ReadFile(group + "/cgroup.procs").value_or(""))) {
    absl::StrAppend(&members[pid], group, "\n");
  }
  for (const std::string& child : ListSubdirectories(group).value_or(std::vector<std::string>())) {
    ListMembers(absl::StrCat(group, "/", child), members);
  }
}

}  // namespace

std::string NameOf(pid_t pid) {
  return Printable(ReadProcessStat(pid).value_or(ProcessStat()).name);
}

bool InPidNamespace() {
  const std::string own = NamespaceOf(0, "pid");
  return !own.empty() && own != kInitialPidNamespace;
}

absl::StatusOr<std::vector<pid_t>> OtherPids() {
  ASSIGN_OR_RETURN(std::vector<pid_t> pids, ListPids());
  std::erase(pids, getpid());
  std::sort(pids.begin(), pids.end());
  return pids;
}

absl::StatusOr<std::map<pid_t, std::string>> CgroupsOfAllProcesses() {
  std::map<pid_t, std::string> members;
  ListMembers("/sys/fs/cgroup", members);
  if (members.contains(1)) return members;
  return Refused("/proc hides processes from this account, and /sys/fs/cgroup does not list them");
}

std::optional<ProcessId> LiveProcess(pid_t pid) {
  const std::vector<uint32_t> leader = StatusNumbers(ReadProc(pid, "status"), "Tgid");
  return !leader.empty() && LiveThread(leader[0]) ? IdOf(leader[0]) : std::nullopt;
}

std::vector<pid_t> LineageOf(pid_t pid) {
  std::vector<pid_t> lineage;
  for (; pid > 1 && std::ranges::count(lineage, pid) == 0;
       pid = ReadProcessStat(pid).value_or(ProcessStat()).parent) {
    lineage.push_back(pid);
  }
  return lineage;
}

absl::StatusOr<bool> WalkProcesses(const std::function<bool(const ProcessId&)>& visit) {
  std::set<ProcessId> visited = {IdOf(getpid()).value_or(ProcessId())};
  std::set<pid_t> listed;
  std::optional<pid_t> reached;
  for (std::optional<BootTime> give_up; !give_up || BootNow() < *give_up;) {
    // The kernel's counter names the newcomers exactly, which keeps a round short enough to end
    // cleanly on a busy machine. It also shows those that have come and gone between two rounds.
    const std::optional<pid_t> last = LastPid();
    const bool counted = reached && last && *last >= *reached && *last - *reached <= kMostTried;
    std::vector<pid_t> pids;
    if (counted) {
      pids.resize(*last - *reached);
      std::iota(pids.begin(), pids.end(), *reached + 1);
    } else {
      if (reached && last && *last < *reached) listed.clear();  // Pids are being used again.
      ASSIGN_OR_RETURN(pids, OtherPids());
      std::erase_if(pids, [&](pid_t pid) { return !listed.insert(pid).second; });
    }
    // A listing takes time, so it may miss a process that forks and exits meanwhile. It can only
    // be the last round where there is no counter.
    bool clean = counted || (give_up && !last);
    for (const pid_t pid : pids) {
      const std::optional<ProcessId> process = LiveProcess(pid);
      if (!process || (visited.insert(*process).second && !visit(*process))) clean = false;
    }
    if (clean) return true;
    reached = last;
    if (!give_up) give_up = BootNow() + kPatience;
  }
  return false;
}

}  // namespace allstop::resources
