#pragma once

#include <optional>

#include "agent/keeper/containment/part_processes.h"
#include "agent/keeper/core/keeper_core.h"
#include "agent/keeper/driver/abandonment.h"
#include "agent/keeper/driver/agent_connection.h"
#include "agent/keeper/driver/async_writer.h"
#include "agent/keeper/driver/exit_watches.h"
#include "agent/keeper/driver/helper_pool.h"
#include "agent/keeper/driver/job_socket.h"
#include "agent/keeper/driver/launch.h"
#include "agent/keeper/driver/oom_watch.h"
#include "agent/power_off/power_switch.h"
#include "agent/watchdog/pulse.h"
#include "common/os/event_loop.h"

namespace allstop::agent {

// The process beside a part. It tells a KeeperCore what happens and does its tasks, and needs no
// agent for either. Unless the processes come from `allstop exec` or are adopted, it also starts
// the command, is its subreaper, and copies its output to the logs.
class Keeper {
 public:
  // It has to last until the process exits, and SIGCHLD, SIGTERM and SIGIO have to be blocked
  // already.
  Keeper(EventLoop& loop, const wire::KeeperSetup& setup, Fd agent, Fd directory_lock);

 private:
  Keeper(EventLoop& loop, wire::KeeperSetup setup, const wire::KeeperStatus& earlier, Fd agent,
         Fd directory_lock);

  // The ways in which a keeper gets its part.
  absl::Status Prepare();
  absl::Status PrepareLaunch();
  void OnPlanned(absl::StatusOr<LaunchPlan> plan);
  absl::Status Adopt();
  void TakeOver(const wire::KeeperStatus& earlier);

  void InstallShimsForHooks();
  void RestoreShims();
  void NoteTraits(const wire::TrackedResources& record);
  void WatchLeader();
  void WatchCgroup();

  void RunRound();
  void Observe();
  void Do(StartCommand task);
  void Do(ProcessTask task);
  void Do(const NotifyProcesses& task);
  void Do(StartHelper task);
  void Do(EndHelper task);
  void Do(const SaveResources& task);
  void Publish();
  void Leave();

  EventLoop& loop_;
  const wire::KeeperSetup setup_;
  AsyncWriter writer_;
  Abandonment abandonment_;
  PartProcesses processes_;
  HelperPool helpers_;
  KeeperCore core_;
  AgentConnection agent_;
  JobSocket job_socket_;
  PowerSwitch power_;
  Pulse pulse_;
  ExitWatches signalled_{loop_};
  // Reset once the command has ended.
  std::optional<OomWatch> oom_{std::in_place};

  // Set while a command waits for its resources to be on record.
  std::optional<LaunchPlan> plan_;
  bool has_unclaimed_ = false;
  bool hooks_lack_shims_ = false;
  // Without an agent and its heartbeats, a timer calls for the census of the processes.
  bool census_due_ = false;
  // As last published.
  wire::KeeperStatus published_;

  Fd cgroup_events_;
  Fd leader_;
  Subscription signals_watch_;
  Subscription cgroup_watch_;
  Subscription leader_watch_;
  Subscription timer_;
};

}  // namespace allstop::agent
