#include "agent/resources/containers/entered.h"

#include <algorithm>
#include <csignal>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "agent/resources/containers/inside.h"
#include "agent/resources/shared/driver.h"
#include "common/base/find.h"
#include "common/base/printable.h"
#include "common/model/signals.h"
#include "common/os/descendants.h"

namespace allstop::resources {
namespace {

using Entered = wire::ContainersMemory::Entered;

// The script uses only what is built into a POSIX shell. It takes the mark, and prints for
// each process what its environment shows, its pid, and its stat from the state on. Engines set
// HOSTNAME for every process, so one without it has hidden, cleared or overwritten its environment.
// Sudo and `su -` clear it too, but may keep HOSTNAME or have a profile set it. They set LOGNAME,
// which tells them unless the container has it too. Such a process is "kin" if it has the name of
// the first process, and otherwise "hidden".
// A process may fork and exit while it is being listed, so that goes on until no pid is new.
constexpr char kListScript[] = R"(
{ read -r first </proc/1/comm; } 2>/dev/null
login=LOGNAME=
[ -z "$LOGNAME" ] || login=SUDO_COMMAND=
for round in 1 2 3 4 5 6 7 8 9 10; do
  new=
  for p in /proc/[0-9]*; do
    case $seen in *"$p "*) continue ;; esac
    seen="$seen$p " new=1 s= e=
    while IFS= read -r l; do s=$s$l; done <$p/stat
    while IFS= read -r l || [ -n "$l" ]; do e=$e$l; done <$p/environ
    case $e in
      *"$1"*) e=marked ;; *SUDO_COMMAND=* | *"$login"*) e=hidden ;;
      *HOSTNAME=*) e=other ;; *) e=hidden ;;
    esac
    case $e$s in hidden*"($first) "*) e=kin ;; esac
    [ -z "$s" ] || echo "$e ${p#/proc/} ${s##*) }"
  done 2>/dev/null
  [ -n "$new" ] || { echo end; break; }
done)";

// PF_FORKNOEXEC among a process's flags: it still runs the program of the one that forked it.
constexpr uint32_t kForkedOnly = 0x40;

// With the pids of the container's own namespace.
struct InnerProcess {
  std::string shows;
  pid_t parent = 0;
  pid_t session = 0;
  uint32_t flags = 0;
  uint64_t start_ticks = 0;
};
using InnerProcesses = std::map<pid_t, InnerProcess>;

// Those that have a live thread.
absl::StatusOr<InnerProcesses> ListInside(const ContainerSet& set, const Container& container) {
  const Entered& entered = set.memory().entered();
  ASSIGN_OR_RETURN(const std::string listed, RunScript(set.engine(), container.id, entered.user(),
                                                       kListScript, {entered.mark()}));
  InnerProcesses processes;
  for (const absl::string_view line : absl::StrSplit(listed, '\n')) {
    // The shell itself is there, unless the container has no /proc.
    if (line == "end" && !processes.empty()) return processes;
    // From the state on, field N of proc(5) is word N - 1.
    const Argv words = absl::StrSplit(line, ' ');
    pid_t pid = 0;
    InnerProcess process{words[0]};
    if (words.size() < 22 || !absl::SimpleAtoi(words[1], &pid) ||
        !absl::SimpleAtoi(words[3], &process.parent) ||
        !absl::SimpleAtoi(words[5], &process.session) ||
        !absl::SimpleAtoi(words[8], &process.flags) ||
        !absl::SimpleAtoi(words[21], &process.start_ticks)) {
      break;
    }
    if (words[2] != "Z" || words[19] != "1") processes[pid] = process;
  }
  return Invalid("its shell cannot list its processes");
}

// Those with the mark, those that were the job's at an earlier look, and their descendants. Each
// exec has a session of its own, which also leads to orphans that have lost the mark.
std::set<pid_t> JobsAmong(const InnerProcesses& processes, const Entered& entered) {
  std::set<pid_t> found;
  std::set<pid_t> sessions;
  for (bool grew = true; std::exchange(grew, false);) {
    for (const auto& [pid, process] : processes) {
      const uint64_t* known = Find(entered.processes(), pid);
      if (process.shows != "marked" && (known == nullptr || *known != process.start_ticks) &&
          !found.contains(process.parent) && !sessions.contains(process.session)) {
        continue;
      }
      grew |= found.insert(pid).second;
      if (process.session == pid ||
          (process.session != 0 && !processes.contains(process.session))) {
        grew |= sessions.insert(process.session).second;
      }
    }
  }
  return found;
}

ProcessPlace PlaceOfEntered(ContainerSet& set, const Container& container) {
  std::set<ProcessId> jobs;
  for (const auto& [pid, start_ticks] : set.entered().processes()) jobs.insert({pid, start_ticks});
  const std::string user = container.may_kill ? "0" : set.entered().user();
  return PlaceInside(set.engine(), container, user, jobs);
}

void SignalInside(ContainerSet& set, const Container& container, const InnerProcesses& processes,
                  const std::set<pid_t>& jobs) {
  Entered& entered = set.entered();
  const v1::StopPolicy& policy = set.request().policy();
  const bool killing = set.request().rung() == wire::HelperRequest::KILL;
  // In a container that the part has started or named, they get the signal along with the rest.
  if (!killing && (entered.signalled() || set.owners().IsOurs(container))) return;
  const ProcessPlace place = PlaceOfEntered(set, container);
  WaveSender sender(place, policy, /*of_ranks=*/false);
  int count = 0;
  if (!killing && policy.signal_to() == v1::StopPolicy::AUTO && sender.NeedsWaves()) {
    count = sender.Begin();
    sender.FinishInBackground();
  } else {
    Wave wave;
    for (const pid_t pid : jobs) {
      const InnerProcess& process = processes.at(pid);
      const bool is_command = !jobs.contains(process.parent);
      if (killing || policy.signal_to() != v1::StopPolicy::LEADER || is_command) {
        wave.signal.push_back({pid, process.start_ticks});
      }
    }
    count = place.send(wave, killing ? SIGKILL : SignalNumber(policy.signal()));
  }
  if (!killing) set.response().set_signalled_count(count);
  if (killing && !entered.killed()) set.response().set_killed_count(count);
  entered.set_signalled(true);
  entered.set_killed(killing);
}

// With the host's pids. Empty if the container is on another machine.
std::vector<ProcessId> MembersOf(const Container& container) {
  return FindContainerProcesses({container.id})[container.id].members;
}

// Whether the kernel shows that all of the container's processes are older than the job's first
// exec. That needs no shell.
bool HasNothingNew(const ContainerSet& set, const Container& container) {
  const std::vector<ProcessId> members = MembersOf(container);
  return !members.empty() && !ProcHidesProcesses() &&
         std::ranges::all_of(members, [&](const ProcessId& member) {
           return member.start_ticks < set.memory().entered().since_ticks();
         });
}

// Whether the first process has only inherited it. Servers such as PostgreSQL give each of their
// own children a session too, but those keep their name and their program.
bool IsDaemon(pid_t pid, const InnerProcesses& processes) {
  const InnerProcess& process = processes.at(pid);
  const InnerProcess* first = Find(processes, 1);
  return process.parent == 1 && first != nullptr && process.session != first->session &&
         (process.session != pid || process.shows != "kin" || (process.flags & kForkedOnly) == 0);
}

// Whether an exec has started it, or has left it behind. In a container that shares the host's
// pids, the parent of either is the engine's own process, outside the container's `members`.
bool HasOuterParent(pid_t pid, const InnerProcess& process, const std::vector<ProcessId>& members) {
  return (pid != 1 && process.parent == 0) ||
         (std::ranges::count(members, ProcessId{pid, process.start_ticks}) > 0 &&
          std::ranges::count(members, process.parent, &ProcessId::pid) == 0);
}

absl::Status Judge(ContainerSet& set, const Container& container, const InnerProcesses& processes,
                   const std::set<pid_t>& jobs) {
  if (!jobs.empty()) {
    set.response().mutable_check()->set_stranger(false);
    return Found(set.response(), v1::Check::ALIVE,
                 absl::StrCat("the job has ", Count(jobs.size(), "process", "processes"), " in ",
                              container.name));
  }
  const bool local = set.request().tracked().resource().containers().remote_host().empty();
  const std::vector<ProcessId> members =
      processes.empty() ? std::vector<ProcessId>() : MembersOf(container);
  for (const auto& [pid, process] : processes) {
    const bool is_exec = HasOuterParent(pid, process, members);
    const bool older = local && process.start_ticks < set.memory().entered().since_ticks();
    const bool hidden = process.shows == "hidden" || process.shows == "kin";
    // Another machine's clock does not tell the container's own daemons from new ones.
    if (hidden && !older && (is_exec || (local && IsDaemon(pid, processes)))) {
      return Refused("pid ", pid, " in ", container.name,
                     " may be the job's, but its environment does not tell");
    }
  }
  return Found(set.response(), v1::Check::GONE, "the job has nothing left in " + container.name);
}

}  // namespace

absl::Status DriveEntered(ContainerSet& set) {
  // The container is not the job's, so no node is closed or powered off for a doubt about it.
  set.response().mutable_check()->set_stranger(true);
  const v1::Containers& which = set.request().tracked().resource().containers();
  ASSIGN_OR_RETURN(const std::vector<Container> containers,
                   ListContainers(set.engine(), which, {}));
  if (containers.empty() || containers[0].Ended() || containers[0].Unstarted() ||
      containers[0].status == "stopped") {
    return Found(set.response(), v1::Check::GONE, "the container that the job entered has ended");
  }
  const Container& container = containers[0];
  if (HasNothingNew(set, container)) return Judge(set, container, {}, {});
  const absl::StatusOr<InnerProcesses> processes = ListInside(set, container);
  RETURN_IF_ERROR(Annotate(processes.status(), "cannot look into " + container.name));
  const std::set<pid_t> jobs = JobsAmong(*processes, set.memory().entered());
  auto& known = *set.entered().mutable_processes();
  known.clear();
  for (const pid_t pid : jobs) known[pid] = processes->at(pid).start_ticks;
  if (set.request().rung() == wire::HelperRequest::NOTIFY) {
    if (jobs.empty() || set.owners().IsOurs(container)) return absl::OkStatus();
    const int signal = SignalNumber(set.request().policy().signal());
    const std::optional<int> count = SendNotice(PlaceOfEntered(set, container), signal);
    set.response().set_signalled_count(count.value_or(0));
    return count ? absl::OkStatus() : Refused("cannot look into ", container.name);
  }
  if (!jobs.empty()) SignalInside(set, container, *processes, jobs);
  set.Remember();
  return Judge(set, container, *processes, jobs);
}

}  // namespace allstop::resources
