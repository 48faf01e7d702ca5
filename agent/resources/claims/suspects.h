// A part's own processes are known to be gone before its devices are checked. But it may have had a
// daemon, such as tmux or a container engine, start others for it. Where a check cannot see who
// holds a device, only such a process is a reason for doubt.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "allstop/internal/v1/devices.pb.h"
#include "allstop/internal/v1/helper.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"

namespace allstop::resources {

class Suspects {
 public:
  // `start_ticks` is no later than the part's start, so 0 if nothing is known.
  Suspects(const wire::HelperRequest& request, uint64_t start_ticks);

  // Whether a live process may be the part's work: it is known to be, or it came during the part,
  // under its account or from a container engine that is open to it, and is in no other job or pod.
  bool Include(pid_t pid) const;

  // Likewise for a process of any age, since the part may have given work to one that was there.
  bool IncludeAtAnyAge(pid_t pid) const;

  // Whether the part could have had this process started, whenever that was: it runs under the
  // part's account, or in a container of an engine that is open to that account.
  bool MayHaveStarted(const wire::ProcessFacts& facts) const;

  // The processes that /proc leaves out (see ProcHidesProcesses) and that may be the part's work.
  // Their names and ages cannot be read, so those are not taken into account.
  absl::StatusOr<std::vector<pid_t>> Hidden() const;

  // Fails if there is such a process, unless the caller knows it to be older than the part.
  absl::Status CheckNoneIsHidden(const std::function<bool(pid_t)>& is_older) const;

 private:
  // A part that has run sudo has root's account too, and every engine is open to it.
  bool IsPartsAccount(uid_t uid) const;
  bool IsFromAnOpenEngine(const std::string& groups) const;

  const std::set<pid_t> own_;
  // The strays that an earlier look has called suspect.
  const std::set<pid_t> named_;
  const std::string job_id_;
  const uint64_t start_ticks_;
  // As in /proc/PID/cgroup. The part's are the helper's and those of the caller of `exec`.
  const std::string helpers_groups_;
  const std::string parts_groups_;
  const bool used_sudo_;
  const bool account_is_lost_;
  const wire::Account account_;
};

bool IsKeeper(pid_t pid);
// All of a part's processes are below one of these.
bool IsKeeperOrReaper(pid_t pid);

// A tmux or screen server runs commands for all of its account, in the environment of whichever job
// has started it.
bool IsMultiplexer(pid_t pid);

// Whether a process of that name opens GPUs only to serve or watch their users.
bool WatchesGpus(const std::string& name);

// Such a process stays on NVIDIA's GPUs even where no monitor is plugged in.
bool IsDisplayServer(pid_t pid);

// Such a process, as a monitor or an exporter is, may keep a GPU open without working on it.
bool IsSystemService(pid_t pid);

// `groups` is as in /proc/PID/cgroup.
bool IsPodCgroup(const std::string& groups);
bool IsSlurmJobCgroup(const std::string& groups);

// The id of the container that a process is in, or empty.
std::string ContainerOf(pid_t pid);
std::string ContainerIn(const std::string& cgroups);

// Whether a process with these cgroups is in a Slurm job or a pod that this one is not in.
bool IsAnotherSchedulers(const std::string& cgroups);

// The process's ALLSTOP_JOB_ID. Empty if it has none, or may not be inspected.
std::string JobInEnvironment(pid_t pid);

}  // namespace allstop::resources
