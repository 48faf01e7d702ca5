#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "agent/keeper/core/attachments.h"
#include "agent/keeper/core/bypasses.h"
#include "agent/keeper/core/deferred_answers.h"
#include "agent/keeper/core/helper_schedule.h"
#include "agent/keeper/core/leftovers.h"
#include "agent/keeper/core/notices.h"
#include "agent/keeper/core/resource_list.h"
#include "agent/keeper/core/start_gate.h"
#include "agent/keeper/core/stray_rules.h"
#include "agent/keeper/core/tasks.h"
#include "agent/keeper/core/teardown.h"
#include "allstop/internal/v1/caller.pb.h"
#include "allstop/internal/v1/keeper.pb.h"
#include "common/model/lease_watch.h"

namespace allstop::agent {

// All of a keeper's decisions: when the command may start, what a caller is told, when the ladder
// runs, and whether the part is gone. It does no I/O and reads no clock.
//
// The driver tells it of events as they come, and after each burst of them runs a round:
//
//   core.BeginRound(now, on_disk);
//   while (auto task = core.NextTask(now)) ...;    // Do it, and report before asking for the next.
//   ...                                            // Send and save core.status().
//   for (auto reply : core.TakeReplies(now, on_disk)) ...;
//   wish = core.EndRound(now, on_disk, abandoned);
//
// `on_disk` says whether all that the driver has been given to save so far is saved.
class KeeperCore {
 public:
  // `setup` has to outlive the core. `earlier` is the last status of an earlier keeper of the part,
  // or empty. No helper is started while more than `most_helpers` run.
  KeeperCore(BootTime now, const wire::KeeperSetup& setup, const wire::KeeperStatus& earlier,
             size_t most_helpers);
  KeeperCore(const KeeperCore&) = delete;

  // The start.

  // Something that the part has not claimed, but must leave nothing in.
  void AddUnclaimed(const wire::TrackedResource& tracked) { resources_.AddUnclaimed(tracked); }
  // For a keeper that replaces a dead one. `stored` is NOT_FOUND if there is no record.
  void TakeOver(const absl::StatusOr<wire::TrackedResources>& stored, Leftovers::Group leftovers);
  // The job's account and exec context are known.
  void OnPrepared(wire::TrackedResources job);
  void OnExecContext(const wire::ExecContext& context);
  void OnStarted(const Instant& now, int32_t leader_pid, uint64_t leader_start_ticks);

  // What ends a part.

  // Without an exit code, the status is not known. With an error, the command could not be run.
  void OnCommandEnded(std::optional<int> exit_code, const std::string& error = "");
  // The same, for a command that did not even reach its directory. Its resources are left alone.
  void OnCommandNeverRan(std::optional<int> exit_code, const std::string& error);
  // The kernel's OOM killer is why the command has ended.
  void OnOutOfMemory();
  void OnOrder(const wire::KeeperOrder& order);
  // `allstop exec` has asked for the end, or it or its reaper has died.
  void OnCallerCancel(const Instant& now, const std::string& reason,
                      const v1::StopPolicy& policy = {});
  // The keeper itself is asked to exit, which it does once the part is gone.
  void OnExitRequest() { asked_to_exit_ = true; }

  // The job socket.

  // Leaves in `attachment` what has been accepted of it.
  absl::Status OnAttachment(const Sender& sender, wire::Attachment& attachment);
  // The answer is deferred, like that to an attachment.
  absl::Status OnNotice(const v1::SignalJobRequest& request);
  void OnExecGreeted() { gate_.OnExecGreeted(); }
  void OnExecLeft() { gate_.OnExecLeft(); }
  void OnReaperReport(const Instant& now, const wire::ReaperReport& report);
  // For an attachment or a reaper's report that has been accepted. TakeReplies has its answer.
  void Defer(ConnectionId connection, const wire::JobSocketRequest& request);
  void OnHangUp(ConnectionId connection) { answers_.Drop(connection); }
  void OnWarning(const std::string& warning);
  // The job runs on without its shims.
  void OnShimsLost();
  // Whether this sender may run a command in the part, as long as that is not ending.
  absl::Status CheckRemoteSender(const wire::Caller& sender) const;
  // How many remote commands are not known to be gone.
  void OnRemoteCommands(size_t count);

  // The results of tasks.

  void OnProcessTaskDone(const ProcessTask& task, const ProcessReport& report);
  void OnNotified(int count) { notices_.OnSent(count); }
  // The helper is still running, but has begun to write its answer.
  void OnHelperAnswering(RunId run) { helpers_.OnAnswering(run); }
  void OnHelperAnswer(const Instant& now, RunId run, absl::StatusOr<wire::HelperResponse> answer);

  // A round.

  struct Wish {
    BootTime wake_at = kNever;
    std::optional<v1::FallbackPolicy::Action> power_off;
    bool exit = false;
  };

  void BeginRound(const Instant& now, bool on_disk);
  std::optional<KeeperTask> NextTask(BootTime now);
  std::vector<Reply> TakeReplies(BootTime now, bool on_disk);
  // Whether EndRound needs to know in this round if the keeper is `abandoned`, so that no agent
  // would have renewed its lease. Unset means not known yet.
  bool asks_if_abandoned() const {
    // After a reboot, a keeper has no lease until its agent has heard from the head.
    const bool leaseless = !lease_.lease() && !setup_.standalone();
    return power_off_due() || (leaseless && verified()) ||
           ((leaseless || lease_.expired()) && NothingIsLeftToCheck());
  }
  Wish EndRound(BootTime now, bool on_disk, std::optional<bool> abandoned);

  // Where the part stands.

  const wire::KeeperStatus& status() const { return status_; }
  wire::PartProgress Progress() const;
  wire::JobOrigin Origin() const;
  const LeaseWatch& lease() const { return lease_; }
  // The job's own account and exec context.
  const wire::TrackedResources& job() const { return resources_.job(); }
  // Says which signal is the polite one, and who gets it.
  const v1::StopPolicy& signal_policy() const { return helpers_.policy(); }
  // The ones that helpers may still have to enter.
  std::set<uint64_t> NeededMountNamespaces() const;
  StartGate::Awaited awaited() const { return gate_.awaited(); }
  // Something has called for the ladder.
  bool ending() const {
    return teardown_.begun() || stop_order_ || HasRunItsCourse() || lease_.expired();
  }
  // Some processes have yet to get the polite signal, or to exit after it.
  bool follows_signal() const { return teardown_.follows_signal(); }
  bool processes_gone() const { return teardown_.processes_gone(); }
  bool verified() const { return status_.outcome() == v1::Part::VERIFIED; }
  // The agent has finished with the part.
  bool dismissed() const { return dismissed_; }
  // It has done so on someone's word. The status then stays as it was last published.
  bool winding_up() const { return dismissed_ && !verified(); }

  // For tests, between rounds.
  absl::Status CheckInvariants() const;

 private:
  bool HasRunItsCourse() const;
  void Cancel(v1::Cause cause, const v1::StopPolicy& policy);
  BootTime TimeLimit() const;
  void Climb();
  BootTime PowerOffTime() const;
  bool power_off_due() const { return round_began_.boot >= PowerOffTime(); }
  bool NothingIsLeftToCheck() const;
  bool IsDone(BootTime now, bool on_disk, bool abandoned);

  const wire::KeeperSetup& setup_;
  wire::KeeperStatus status_;
  KeeperTasks tasks_;
  ResourceList resources_;
  Leftovers leftovers_;
  HelperSchedule helpers_;
  Teardown teardown_;
  StartGate gate_;
  DeferredAnswers answers_;
  Bypasses bypasses_{setup_, resources_, tasks_};
  Notices notices_{resources_, tasks_};
  StrayRules strays_;
  LeaseWatch lease_;

  // The job's own, until an order brings another before the ladder has begun.
  v1::StopPolicy policy_;
  std::optional<v1::StopPolicy> stop_order_;
  std::optional<v1::Cause> cause_;
  absl::Duration others_grace_;
  bool off_node_noted_ = false;
  bool has_workloads_ = false;
  bool command_ended_ = false;
  size_t remote_commands_ = 0;
  bool dismissed_ = false;
  bool asked_to_exit_ = false;
  BootTime give_up_at_ = kNever;

  Instant round_began_;
  // The round has yet to get to the ladder.
  bool climb_due_ = false;
};

}  // namespace allstop::agent
