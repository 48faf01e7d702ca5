#include "agent/resources/ray/processes.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <set>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "agent/resources/claims/process_walk.h"
#include "agent/resources/shared/driver.h"
#include "agent/resources/shared/inner_launchers.h"
#include "common/base/find.h"
#include "common/base/printable.h"
#include "common/model/signals.h"
#include "common/os/files.h"
#include "common/os/proc.h"
#include "common/os/system.h"

namespace allstop::resources {
namespace {

// A worker that was started for no job has this id, even after a job has taken it.
constexpr char kNoJob[] = "ffffffff";
constexpr char kWorkersScore[] = "1000\n";
constexpr int kMostFormerPids = 4096;

// For a list with a NUL after each word. Empty if no word has the prefix.
std::string AfterPrefix(const std::string& words, const std::string& prefix) {
  const size_t at = ('\0' + words).find('\0' + prefix);
  return at == std::string::npos ? "" : words.c_str() + at + prefix.size();
}

std::optional<uint32_t> AccountOf(pid_t pid) {
  const std::vector<uint32_t> ids = StatusNumbers(ReadProc(pid, "status"), "Uid");
  return ids.empty() ? std::nullopt : std::optional(ids[0]);
}

uint64_t TicksAt(int64_t unix_milliseconds) {
  const absl::Duration age = absl::Now() - absl::FromUnixMillis(unix_milliseconds);
  const double seconds = absl::ToDoubleSeconds(BootNow() - age);
  return seconds <= 0 ? 0 : static_cast<uint64_t>(seconds * sysconf(_SC_CLK_TCK));
}

template <typename List, typename Item>
bool Lists(const List& list, const Item& item) {
  return std::ranges::count(list, item) > 0;
}

// One look at all of the machine's processes.
class Census {
 public:
  enum class Owner { kNobody, kJob, kOther, kUnclear };

  Census(const wire::RayOrder& order, const wire::RayTrail& trail)
      : order_(order),
        trail_(trail),
        raylet_(FindRaylet(order.node_id()).value_or(ProcessId()).pid),
        first_tick_(TicksAt(order.start_time())) {
    const auto note = [&](const ProcessId& id) {
      const std::optional<ProcessStat> about = ReadProcessStat(id.pid);
      if (about) stats_[id.pid] = *about;
      return about.has_value();
    };
    complete_ = WalkProcesses(note).value_or(false);
    for (pid_t pid = raylet_; stats_.contains(pid) && reapers_.insert(pid).second;) {
      pid = stats_[pid].parent;
    }
    for (const auto& [pid, about] : stats_) OwnerOf(pid);
  }

  bool complete() const { return complete_; }
  const std::map<pid_t, Owner>& owners() const { return owners_; }
  const std::set<std::string>& unknown_ids() const { return unknown_ids_; }
  const ProcessStat& stat(pid_t pid) const { return stats_.at(pid); }

  bool IsWorker(pid_t pid) const { return raylet_ != 0 && stat(pid).parent == raylet_; }

  // Ray runs the entrypoint through this shell, and kills all of its group when it ends.
  bool IsEntrypointShell(pid_t pid) const { return IsSupervised(pid) && stat(pid).name == "sh"; }

  // One that the entrypoint's shell has started, or has become.
  bool IsCommand(pid_t pid) const {
    return IsSupervised(pid) ? !IsEntrypointShell(pid) : IsEntrypointShell(stat(pid).parent);
  }

  // The process or its nearest ancestor for which `test` holds, or else zero.
  template <typename Test>
  pid_t FindAbove(pid_t pid, Test test) const {
    for (size_t depth = 0; depth < stats_.size() && stats_.contains(pid); ++depth) {
      if (test(pid)) return pid;
      pid = stat(pid).parent;
    }
    return 0;
  }

 private:
  bool IsSupervised(pid_t pid) const {
    return stats_.contains(pid) && stats_.contains(stat(pid).parent) &&
           stat(stat(pid).parent).name.starts_with("ray::JobSuperv");
  }

  pid_t WorkerAbove(pid_t pid) const {
    return FindAbove(pid, [&](pid_t one) { return IsWorker(one); });
  }

  // The raylet's child may be a wrapper, such as `uv run`, around the process that Ray lists.
  bool HasAny(pid_t worker, const google::protobuf::RepeatedField<int32_t>& pids) const {
    return worker != 0 &&
           std::ranges::any_of(pids, [&](pid_t pid) { return WorkerAbove(pid) == worker; });
  }

  Owner OwnerOf(pid_t pid) {
    if (!stats_.contains(pid)) return Owner::kNobody;
    // Pids that are used again during the walk could make a cycle.
    const auto [known, added] = owners_.emplace(pid, Owner::kNobody);
    if (added) known->second = Decide(pid);
    return known->second;
  }

  Owner Decide(pid_t pid) {
    const ProcessStat& about = stat(pid);
    if (HasAny(WorkerAbove(pid), order_.detached_workers())) return Owner::kOther;
    const Owner parents = OwnerOf(about.parent);
    if (parents == Owner::kJob) return Owner::kJob;
    const auto known = trail_.processes().find(pid);
    if (known != trail_.processes().end() && known->second.start_ticks() == about.start_ticks) {
      return Owner::kJob;
    }
    if (IsWorker(pid)) return OfWorker(pid);
    if (about.start_ticks < first_tick_) return IsJobsDespiteItsAge(pid) ? Owner::kJob : parents;
    const std::string environment = ReadOfLiveThread(pid, "environ");
    const std::string config = AfterPrefix(environment, "RAY_JOB_CONFIG_JSON_ENV_VAR=");
    if (!order_.driver_mark().empty() && absl::StrContains(config, order_.driver_mark())) {
      return OfMarked(pid, environment);
    }
    if (parents != Owner::kNobody) return parents;
    return config.empty() ? OfOrphan(pid, environment) : Owner::kOther;
  }

  // The job's start is by the clock of Ray's head, which may be ahead of this machine's. So an
  // orphan that seems older still counts if it has what only the job can have given it.
  bool IsJobsDespiteItsAge(pid_t pid) const {
    if (!stats_.contains(raylet_) || stat(pid).start_ticks < stat(raylet_).start_ticks ||
        !reapers_.contains(stat(pid).parent)) {
      return false;
    }
    const std::string environment = ReadOfLiveThread(pid, "environ");
    const std::string config = AfterPrefix(environment, "RAY_JOB_CONFIG_JSON_ENV_VAR=");
    return (order_.mark_is_unique() && !order_.driver_mark().empty() &&
            absl::StrContains(config, order_.driver_mark())) ||
           (AfterPrefix(environment, "RAY_RAYLET_PID=") == absl::StrCat(raylet_) &&
            Lists(order_.own_ids(), AfterPrefix(environment, "RAY_JOB_ID=")));
  }

  Owner OfId(const std::string& id) {
    if (Lists(order_.own_ids(), id)) return Owner::kJob;
    if (Lists(order_.shared_ids(), id)) return Owner::kUnclear;
    if (id.empty() || Lists(order_.other_ids(), id)) return Owner::kOther;
    if (id == kNoJob) return order_.took_idle_workers() ? Owner::kUnclear : Owner::kOther;
    unknown_ids_.insert(Printable(id));
    return Owner::kUnclear;
  }

  Owner OfWorker(pid_t pid) {
    if (HasAny(pid, order_.workers())) return Owner::kJob;
    const std::string environment = ReadOfLiveThread(pid, "environ");
    // A process that exits loses its environment before its devices, and can hang in between.
    if (environment.empty()) return Owner::kUnclear;
    const std::string id = AfterPrefix(environment, "RAY_JOB_ID=");
    if (id != kNoJob) return OfId(id);
    return HasAny(pid, order_.former_workers()) ? Owner::kUnclear : Owner::kOther;
  }

  // Another cluster on this machine may have a job with the same submission id.
  Owner OfMarked(pid_t pid, const std::string& environment) const {
    if (order_.mark_is_unique() || WorkerAbove(pid) != 0) return Owner::kJob;
    const std::string address = AfterPrefix(environment, "RAY_ADDRESS=");
    const bool same = raylet_ != 0 && !address.empty() &&
                      address == AfterPrefix(ReadProc(raylet_, "cmdline"), "--gcs-address=");
    return same ? Owner::kJob : Owner::kUnclear;
  }

  Owner OfOrphan(pid_t pid, const std::string& environment) {
    const std::string raylet = AfterPrefix(environment, "RAY_RAYLET_PID=");
    if (raylet_ == 0 || (!raylet.empty() && raylet != absl::StrCat(raylet_))) return Owner::kNobody;
    if (!raylet.empty()) return OfId(AfterPrefix(environment, "RAY_JOB_ID="));
    const bool was_rays = reapers_.contains(stat(pid).parent) &&
                          ReadProc(pid, "oom_score_adj") == kWorkersScore &&
                          AccountOf(pid) == AccountOf(raylet_);
    return was_rays ? Owner::kUnclear : Owner::kNobody;
  }

  const wire::RayOrder& order_;
  const wire::RayTrail& trail_;
  // Zero if there is none.
  const pid_t raylet_;
  const uint64_t first_tick_;
  bool complete_ = false;
  std::map<pid_t, ProcessStat> stats_;
  // Those that can inherit a worker's orphans.
  std::set<pid_t> reapers_;
  std::map<pid_t, Owner> owners_;
  std::set<std::string> unknown_ids_;
};

// The signal goes once to all that is there, and not to what a handler starts. After that it goes
// only to new workers, and to the entrypoint's next commands.
bool IsDueSignal(const Census& census, pid_t pid, const wire::RayOrder& order,
                 const wire::RayTrail& before) {
  if (census.IsEntrypointShell(pid)) return false;
  if (order.policy().signal_to() == v1::StopPolicy::LEADER) return census.IsCommand(pid);
  if (!before.signalled()) return true;
  const pid_t root = census.FindAbove(
      pid, [&](pid_t one) { return census.IsWorker(one) || census.IsCommand(one); });
  const auto known = before.processes().find(root);
  return root != 0 && (known == before.processes().end() || !known->second.signalled());
}

std::optional<ProcessId> RayletWith(const std::string& option, const std::string& ending) {
  for (const pid_t pid : ListPids().value_or(std::vector<pid_t>())) {
    if (ReadProcessStat(pid).value_or(ProcessStat()).name == "raylet" &&
        AfterPrefix(ReadProc(pid, "cmdline"), option).ends_with(ending) &&
        NamespaceOf(pid, "pid") == NamespaceOf(0, "pid") && !ReadProc(pid, "environ").empty()) {
      return IdOf(pid);
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<ProcessId> FindRaylet(const std::string& node_id) {
  return node_id.empty() ? std::nullopt : RayletWith("--node_id=", node_id);
}

bool HasRayletOf(const std::string& session_name) {
  return RayletWith("--session_dir=", "/" + session_name).has_value();
}

wire::RayReport CarryOut(const wire::RayOrder& order) {
  const std::string boot_id = ReadFile(kKernelBootIdFile).value_or("");
  const wire::RayTrail before =
      order.trail().boot_id() == boot_id ? order.trail() : wire::RayTrail();
  const Census census(order, before);
  wire::RayReport report;
  wire::RayTrail& trail = *report.mutable_trail();
  trail.set_boot_id(boot_id);
  trail.set_signalled(before.signalled());
  *trail.mutable_launchers() = order.trail().launchers();
  if (!census.complete()) report.set_doubt("processes came and went too fast to look at all");
  report.mutable_unknown_ids()->Assign(census.unknown_ids().begin(), census.unknown_ids().end());
  for (const auto& [pid, owner] : census.owners()) {
    const ProcessStat& stat = census.stat(pid);
    if (owner == Census::Owner::kUnclear) {
      report.set_doubt(absl::StrCat(Quote(stat.name), " (pid ", pid, ") may be the job's"));
    }
    if (owner != Census::Owner::kJob) continue;
    wire::RayTrail::Process& process = (*trail.mutable_processes())[pid];
    const auto known = before.processes().find(pid);
    if (known != before.processes().end() && known->second.start_ticks() == stat.start_ticks) {
      process = known->second;
    }
    process.set_start_ticks(stat.start_ticks);
    if (const auto name = LauncherAtWork(pid, stat)) AddOnce(*trail.mutable_launchers(), *name);
    if (report.survivors_size() < kMostSurvivors) *report.add_survivors() = Survivor(pid, "");
    if (order.only_look()) continue;
    const Fd pidfd = OpenProcess({pid, stat.start_ticks});
    if (order.kill()) {
      if (!SendSignal(pidfd, SIGKILL) || process.killed()) continue;
      process.set_killed(true);
      report.set_killed_count(report.killed_count() + 1);
    } else if (!process.signalled() && IsDueSignal(census, pid, order, before) &&
               SendSignal(pidfd, SignalNumber(order.policy().signal()))) {
      SendSignal(pidfd, SIGCONT);
      process.set_signalled(true);
      trail.set_signalled(true);
      report.set_signalled_count(report.signalled_count() + 1);
    }
  }
  *trail.mutable_former_pids() = before.former_pids();
  for (const auto& [pid, process] : before.processes()) {
    if (!trail.processes().contains(pid) && trail.former_pids_size() < kMostFormerPids) {
      trail.add_former_pids(pid);
    }
  }
  return report;
}

}  // namespace allstop::resources
