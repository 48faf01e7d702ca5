// The agent's decisions. A driver calls SetTime and then a method for each event, and TakeEffects
// whenever it is about to wait. The core does no I/O and belongs to one thread.
//
// Each file of this folder uses only those on later lines:
//
//   core
//   link, fallback, shutdown, invariants
//   orders, admissions, keeper_status
//   unrecorded, label_cancels
//   recovery, history
//   parts
//   keepers, second_looks
//   records, strays, views
//   state, effects, traces
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "agent/daemon/core/state.h"
#include "agent/daemon/core/traces.h"
#include "agent/daemon/core/views.h"
#include "allstop/internal/v1/devices.pb.h"

namespace allstop::agent {

class Core {
 public:
  // What to write to an empty store before it is loaded. A state's id has to be durable before a
  // head hears it, or a cgroup is named after it.
  static Changes NewStore(const Settings& settings, const std::string& state_id);

  // `records` are the store's, without its history. Recover has to come next.
  static absl::StatusOr<Core> Load(Settings settings, const Records& records, const Instant& now);

  // Takes up the parts from before this start. A store can lose records, so a part that has left
  // traces but has no record is taken over and stopped, or else counts as unknown.
  void Recover(const Traces& traces);

  void SetTime(const Instant& now);
  Effects TakeEffects();

  void OnHeadMessage(const wire::LinkResponse& message);
  // The stream has ended. `refused` says that the head answered, but with a no.
  void OnLinkDown(bool refused);

  void OnKeeperStatus(const std::string& job_id, const wire::KeeperStatus& status);
  // The connection has ended, or KeeperCommand::kAttach or kFind has failed.
  void OnKeeperLost(const std::string& job_id);
  // KeeperCommand::kLaunch has failed, with no keeper started.
  void OnLaunchFailed(const std::string& job_id, const absl::Status& error);

  void OnRead(const absl::StatusOr<Page>& page);
  void OnWritten(const absl::Status& status);
  // Makes a write, to find out whether the store still takes any.
  void ProbeStore();

  // How long the cloud will leave the machine running, or unset once it has no such plans.
  void OnPreemptionNotice(std::optional<absl::Duration> time_left);

  // The node's system is shutting down. Effects::exit follows, by `state().shutdown->deadline`.
  void BeginShutdown();

  // A search of the GPUs has found these holders to belong to no job.
  void OnStrays(const wire::HolderListing& listing);

  void OnSecondLook(const std::string& job_id, const absl::StatusOr<wire::HelperResponse>& answer);

  // A cancel from a client or a peer. The caller pins the id, and answers when the look-up has
  // ended and the journal has settled after that.
  void CancelWithoutHead(const std::string& job_id, const wire::Cancel& cancel);
  // For the jobs that a search by label cannot find yet, as label_cancels.h explains. It holds once
  // the journal has stored it.
  absl::Status CancelByLabel(const wire::LabelCancel& cancel);

  // Asks the head for a part. The caller watches AdmissionResult, and withdraws the request when it
  // has its answer or leaves. A part that has not been launched by then never is.
  absl::Status RequestAdmission(PendingAdmission admission);
  void WithdrawAdmission(const std::string& job_id);

  // Brings the job's part back from the history, if it is there, and keeps it in memory until it is
  // unpinned. `state().look_ups` has the result.
  void Pin(const std::string& job_id);
  void Unpin(const std::string& job_id);

  // Drops most of a finished part's record. It takes a key of the index by end time, whose part is
  // in memory.
  void Expire(const std::string& end_time_key);

  // For reading, with the functions of views.h.
  const State& state() const { return state_; }
  absl::Status CheckInvariants() const;

 private:
  explicit Core(State state) : state_(std::move(state)) {}

  State state_;
};

}  // namespace allstop::agent
