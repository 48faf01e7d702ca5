// Whose a process is, by what the kernel shows. No agent is asked, since an agent knows neither the
// standalone jobs of its node nor a job that is only just starting.
#pragma once

#include <sys/types.h>

#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "allstop/internal/v1/devices.pb.h"
#include "allstop/internal/v1/helper.pb.h"
#include "allstop/internal/v1/keeper.pb.h"
#include "common/base/protos.h"
#include "common/os/process.h"

namespace allstop::resources {

// Unset if the process has exited.
std::optional<wire::ProcessFacts> FactsOf(const ProcessId& process);

// Whether it runs below a raylet, perhaps for a job that was submitted on another node.
bool IsRayWorker(pid_t pid);

// The jobs that have a keeper on this machine.
class LiveJobs {
 public:
  enum class Standing {
    // Nothing ties the process to a job.
    kNone,
    // Only its environment names a job, whose keeper cannot be found. That job may be on another
    // node, or may long ago have made the container in which another now works.
    kNamed,
    // Its cgroup, mark or ancestors show a job that has ended, or is about to get a new keeper.
    kTraces,
    // It is in another job, but below a server there that runs commands for all of the account.
    kGuest,
    // A keeper answers for it.
    kInJob,
  };

  // Without a part to ask for, only the `former_suspects` of parts that have ended can be guests.
  explicit LiveJobs(std::set<pid_t> former_suspects = {})
      : former_suspects_(std::move(former_suspects)) {}
  // For a keeper's helper. The part that it works for is left out.
  explicit LiveJobs(const wire::HelperRequest& request);

  // The process may have died since the facts were read.
  Standing StandingOf(const wire::ProcessFacts& facts);

  // Whether the process shows itself to be of the part that is left out.
  bool IsOwn(const wire::ProcessFacts& facts);

  // Whether another job has a keeper that the part's agent did not know of when it gave its order.
  bool HasUnforeseenJob();

  // Whether some job may have a resource of that kind, whose processes need not show it. It reads
  // the keepers' records, and so may wait for a disk.
  bool MayTrack(v1::Resource::KindCase kind);

 private:
  struct Keeper {
    ProcessId process;
    // Empty if this account may not read it.
    wire::KeeperSetup setup;
  };

  const std::vector<Keeper>& keepers();
  bool IsKept(pid_t keeper_or_reaper);
  bool IsInNamedContainer(const wire::ProcessFacts& facts);
  bool IsInCgroupOf(const wire::ProcessFacts& facts, bool own_keeper);

  std::set<pid_t> former_suspects_;
  std::string own_job_;
  std::string own_tag_;
  std::string own_watcher_;
  pid_t own_keeper_ = 0;
  // Its subreaper, and the reapers of its remote commands.
  std::vector<pid_t> own_reapers_;
  std::optional<std::vector<Keeper>> keepers_;
};

}  // namespace allstop::resources
