#pragma once

#include <optional>
#include <vector>

#include "agent/keeper/containment/process_tree.h"
#include "agent/keeper/driver/abandonment.h"
#include "agent/keeper/driver/job_socket.h"
#include "agent/power_off/power_switch.h"
#include "common/os/event_loop.h"

namespace allstop::agent {

// The process beside a part. It runs a KeeperCore over the part's processes and resources, and
// needs no agent to do so. Unless the processes come from `allstop exec` or are adopted, it also
// starts the command, is its subreaper, and copies its output to the logs.
class Keeper {
 public:
  // It has to last until the process exits, and SIGCHLD, SIGTERM and SIGIO have to be blocked
  // already.
  Keeper(EventLoop& loop, wire::KeeperSetup setup, Fd agent, Fd directory_lock);

 private:
  // What a launch needs from the user database and the disk, either of which may hang.
  struct Plan {
    SpawnOptions options;
    std::vector<std::string> shims;
    std::vector<LogWriter> logs;
    std::vector<Fd> log_ends;
  };

  absl::Status Prepare();
  absl::StatusOr<Plan> MakePlan() const;
  absl::Status OnPlanned(Plan plan);
  absl::Status AddInitialHoldings();
  bool AwaitsHead() const;
  void AbandonStart();
  void StartWhenRecorded();
  absl::Status Launch();
  absl::Status Adopt();
  void MakeShimsForHooks();
  void WatchLeader();
  void TakeOver();
  absl::StatusOr<std::vector<LogWriter>> OpenLogs() const;
  void WatchCgroup();

  void Connect(Fd agent);
  void ReadOrders();
  void Reap();
  void Advance();
  void Publish();
  bool IsDone(const KeeperCore::Wish& wish, bool abandoned);
  void WindUp();
  void Leave();

  EventLoop& loop_;
  const wire::KeeperSetup setup_;
  AsyncWriter writer_;
  Abandonment abandonment_;
  Strangers strangers_;
  ProcessTree tree_;
  ResourceTracker resources_;
  KeeperCore core_;
  JobSocket door_;
  PowerSwitch power_;

  // A command that waits for its resources to be on record.
  std::optional<Plan> launch_;
  bool planning_ = false;
  Repeated<wire::TrackedResource> initial_holdings_;
  BootTime launch_deadline_ = kNever;
  BootTime give_up_at_ = kNever;

  Fd listener_;
  Fd agent_;
  Fd cgroup_events_;
  Fd leader_;
  // The status as last published, without the lease, which changes all the time.
  wire::KeeperStatus published_;
  bool asked_to_exit_ = false;
  bool answer_owed_ = true;

  Subscription signals_watch_;
  Subscription listener_watch_;
  Subscription agent_watch_;
  Subscription cgroup_watch_;
  Subscription leader_watch_;
  Subscription timer_;
};

}  // namespace allstop::agent
