#include "agent/resources/claims/live_jobs.h"

#include <unistd.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "agent/resources/claims/process_walk.h"
#include "agent/resources/claims/suspects.h"
#include "allstop/internal/v1/engine_memory.pb.h"
#include "common/os/background.h"
#include "common/os/files.h"
#include "common/os/marks.h"
#include "common/os/proc.h"
#include "common/os/users.h"
#include "common/part/files.h"
#include "common/part/reaper.h"

namespace allstop::resources {
namespace {

// A stranger that is stuck, or the disk of another job, must not hang a part's check.
constexpr absl::Duration kReadingTime = absl::Seconds(1);

// The nearest comes first. When an ancestor dies, its children get another parent, so a walk that
// meets a dead one starts over.
std::vector<pid_t> AncestorsOf(pid_t pid) {
  std::vector<pid_t> ancestors;
  for (std::optional<ProcessStat> child = ReadProcessStat(pid); child && child->parent > 0;) {
    const std::optional<ProcessStat> parent = ReadProcessStat(child->parent);
    const std::optional<ProcessStat> again =
        ReadProcessStat(ancestors.empty() ? pid : ancestors.back());
    if (!again || again->start_ticks != child->start_ticks || again->parent != child->parent) {
      return AncestorsOf(pid);
    }
    ancestors.push_back(child->parent);
    child = parent;
  }
  return ancestors;
}

// A program that sets its title writes over its environment, as Ray's and vLLM's workers do. In a
// container, the processes above it were given the same one.
std::string JobNamedBy(pid_t pid, const std::vector<pid_t>& ancestors) {
  std::string job = JobInEnvironment(pid);
  const std::string container = ContainerOf(pid);
  for (const pid_t ancestor : ancestors) {
    if (!job.empty() || container.empty() || ContainerOf(ancestor) != container) break;
    job = JobInEnvironment(ancestor);
  }
  return job;
}

bool IsInCgroupOfAPart(const wire::ProcessFacts& facts) {
  bool below_an_agents = false;
  for (absl::string_view name : absl::StrSplit(facts.cgroups(), absl::ByAnyChar("/\n"))) {
    if (absl::StartsWith(name, kAdmittedCgroupPrefix)) return true;
    if (below_an_agents && absl::StartsWith(name, "job-")) return true;
    // An agent's own group starts like that of a standalone part, but goes on with a node's name.
    below_an_agents = absl::ConsumePrefix(&name, kStandaloneTagPrefix);
    if (below_an_agents && std::ranges::all_of(name, absl::ascii_isxdigit)) return true;
  }
  return false;
}

// A keeper's standard input stays the file in memory that it was set up from. But a reaper has a
// keeper's name for a moment, and its input is the user's own, which must not be read.
wire::KeeperSetup SetupOf(pid_t keeper) {
  wire::KeeperSetup setup;
  if (!ReadProcLink(keeper, "fd/0").starts_with("/memfd:allstop ") ||
      !setup.ParseFromString(ReadProc(keeper, "fd/0"))) {
    setup.Clear();
  }
  return setup;
}

bool Lists(const std::string& record_path, const std::string& container) {
  wire::TrackedResources record;
  if (!record.ParseFromString(ReadFile(record_path).value_or(""))) return false;
  return std::ranges::any_of(record.tracked(), [&](const wire::TrackedResource& tracked) {
    wire::ContainersMemory memory;
    return tracked.resource().has_containers() && memory.ParseFromString(tracked.memory()) &&
           memory.found().contains(container);
  });
}

}  // namespace

std::optional<wire::ProcessFacts> FactsOf(const ProcessId& process) {
  const pid_t pid = process.pid;
  wire::ProcessFacts facts;
  facts.set_pid(pid);
  facts.set_start_ticks(process.start_ticks);
  facts.set_name(NameOf(pid));
  if (const std::optional<wire::Account> owner = AccountOfProcess(pid)) facts.set_uid(owner->uid());
  facts.set_cgroups(ReadProc(pid, "cgroup"));
  facts.set_marked(HasSomeMark(pid));
  const std::vector<pid_t> ancestors = AncestorsOf(pid);
  for (const pid_t ancestor : ancestors) {
    if (IsKeeperOrReaper(ancestor)) facts.add_keeper_pids(ancestor);
  }
  const auto keeper = std::ranges::find_if(ancestors, IsKeeperOrReaper);
  // Without a keeper above it, only its cgroup shows that the server is the job's.
  const auto is_jobs_server = [&](pid_t one) {
    return IsMultiplexer(one) &&
           (keeper != ancestors.end() ||
            (IsInCgroupOfAPart(facts) && ReadProc(one, "cgroup") == facts.cgroups()));
  };
  facts.set_in_multiplexer(std::any_of(ancestors.begin(), keeper, is_jobs_server));
  // Once its first thread has exited, only the others show a process's environment.
  if (facts.keeper_pids().empty()) {
    const std::optional<std::string> job = RunWithin(kReadingTime, [pid, ancestors] {
      return JobNamedBy(LiveThread(pid).value_or(pid), ancestors);
    });
    facts.set_job_in_environment(job.value_or(""));
    facts.set_stuck(!job);
  }
  return IsAlive(process) ? std::optional(facts) : std::nullopt;
}

bool IsRayWorker(pid_t pid) {
  return std::ranges::any_of(AncestorsOf(pid), [](pid_t one) { return NameOf(one) == "raylet"; });
}

LiveJobs::LiveJobs(const wire::HelperRequest& request)
    : own_job_(request.job_id()),
      own_tag_(TagOf(request.runtime_directory())),
      own_watcher_(request.gpu_watcher()),
      own_keeper_(getppid()),
      own_reapers_(request.remote_reaper_pids().begin(), request.remote_reaper_pids().end()) {
  own_reapers_.push_back(request.subreaper_pid());
}

LiveJobs::Standing LiveJobs::StandingOf(const wire::ProcessFacts& facts) {
  if (IsOwn(facts)) return Standing::kNone;
  const std::string& job = facts.job_in_environment();
  const auto is_named = [&](const Keeper& keeper) { return keeper.setup.job_id() == job; };
  if (std::ranges::any_of(facts.keeper_pids(), [this](pid_t pid) { return IsKept(pid); }) ||
      (!job.empty() && std::ranges::any_of(keepers(), is_named)) ||
      IsInCgroupOf(facts, /*own_keeper=*/false) || IsInNamedContainer(facts)) {
    const bool asked = own_keeper_ != 0 || former_suspects_.contains(facts.pid());
    return asked && facts.in_multiplexer() ? Standing::kGuest : Standing::kInJob;
  }
  if (!facts.keeper_pids().empty() || facts.marked() || IsInCgroupOfAPart(facts)) {
    return Standing::kTraces;
  }
  return job.empty() ? Standing::kNone : Standing::kNamed;
}

bool LiveJobs::IsOwn(const wire::ProcessFacts& facts) {
  if (own_keeper_ == 0) return false;
  // What hooks start is below the keeper, and what comes over ssh has a cgroup with the part's tag.
  const auto is_own = [this](pid_t pid) {
    return pid == own_keeper_ || std::ranges::count(own_reapers_, pid) > 0;
  };
  if (std::ranges::any_of(facts.keeper_pids(), is_own) ||
      absl::StrContains(facts.cgroups(), RemoteCgroupPrefix(own_tag_))) {
    return true;
  }
  // The cgroup counts for more than the environment, which a process may only have inherited.
  if (IsInCgroupOfAPart(facts)) return IsInCgroupOf(facts, /*own_keeper=*/true);
  return !own_job_.empty() && facts.job_in_environment() == own_job_;
}

bool LiveJobs::HasUnforeseenJob() {
  const uint64_t own_start = IdOf(getpid()).value_or(ProcessId()).start_ticks;
  return std::ranges::any_of(keepers(), [&](const Keeper& keeper) {
    const wire::KeeperSetup& setup = keeper.setup;
    return !setup.job_id().empty() && setup.job_id() != own_job_ &&
           (setup.gpu_watcher() != own_watcher_ || keeper.process.start_ticks >= own_start);
  });
}

bool LiveJobs::MayTrack(v1::Resource::KindCase kind) {
  return std::ranges::any_of(keepers(), [&](const Keeper& keeper) {
    if (keeper.setup.directory().empty()) return IsAlive(keeper.process);
    // The keeper may be among other mounts.
    const absl::StatusOr<std::string> bytes = ReadFile(
        ProcPath(keeper.process.pid, "root" + TrackedResourcesPath(keeper.setup.directory())));
    if (absl::IsNotFound(bytes.status())) return false;
    wire::TrackedResources record;
    if (!bytes.ok() || !record.ParseFromString(*bytes)) return true;
    return std::any_of(record.tracked().begin(), record.tracked().end(),
                       [&](const auto& tracked) { return tracked.resource().kind_case() == kind; });
  });
}

const std::vector<LiveJobs::Keeper>& LiveJobs::keepers() {
  if (keepers_) return *keepers_;
  std::vector<Keeper>& found = keepers_.emplace();
  for (const pid_t pid : OtherPids().value_or(std::vector<pid_t>())) {
    if (IsKeeper(pid)) found.push_back({IdOf(pid).value_or(ProcessId()), SetupOf(pid)});
  }
  return found;
}

// A reaper stays for as long as it has children, even once its keeper has given up on them.
bool LiveJobs::IsKept(pid_t keeper_or_reaper) {
  if (NameOf(keeper_or_reaper) != kReaperName) return IsKeeper(keeper_or_reaper);
  const std::vector<std::string> words =
      absl::StrSplit(ReadProc(keeper_or_reaper, "cmdline"), '\0');
  return std::ranges::any_of(keepers(), [&](const Keeper& keeper) {
    const std::string& directory = keeper.setup.runtime_directory();
    return directory.empty() || std::ranges::count(words, directory) > 0;
  });
}

// A container that existed before its job named it does not have the job's environment.
bool LiveJobs::IsInNamedContainer(const wire::ProcessFacts& facts) {
  const std::string container = ContainerIn(facts.cgroups());
  if (container.empty()) return false;
  std::vector<std::string> records;
  for (const Keeper& keeper : keepers()) {
    if (keeper.process.pid == own_keeper_ || keeper.setup.directory().empty()) continue;
    // The keeper may be among other mounts.
    const std::string path = TrackedResourcesPath(keeper.setup.directory());
    records.push_back(ProcPath(keeper.process.pid, "root" + path));
  }
  const auto search = [container, records] {
    return std::ranges::any_of(records,
                               [&](const std::string& path) { return Lists(path, container); });
  };
  return RunWithin(kReadingTime, search).value_or(false);
}

bool LiveJobs::IsInCgroupOf(const wire::ProcessFacts& facts, bool own_keeper) {
  return IsInCgroupOfAPart(facts) && std::ranges::any_of(keepers(), [&](const Keeper& keeper) {
           // The setup has the path in the file system, and the facts have it in the hierarchy.
           const std::string& path = keeper.setup.cgroup();
           const size_t start = path.rfind("/allstop");
           if ((keeper.process.pid == own_keeper_) != own_keeper || start == std::string::npos) {
             return false;
           }
           return absl::StrContains(facts.cgroups(), path.substr(start) + "\n") ||
                  absl::StrContains(facts.cgroups(), path.substr(start) + "/");
         });
}

}  // namespace allstop::resources
