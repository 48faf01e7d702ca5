#include "agent/daemon/core/core.h"

#include <algorithm>

#include "agent/daemon/core/admissions.h"
#include "agent/daemon/core/fallback.h"
#include "agent/daemon/core/history.h"
#include "agent/daemon/core/invariants.h"
#include "agent/daemon/core/keeper_status.h"
#include "agent/daemon/core/keepers.h"
#include "agent/daemon/core/link.h"
#include "agent/daemon/core/orders.h"
#include "agent/daemon/core/parts.h"
#include "agent/daemon/core/records.h"
#include "agent/daemon/core/recovery.h"
#include "agent/daemon/core/second_looks.h"
#include "agent/daemon/core/shutdown.h"
#include "agent/daemon/core/strays.h"

namespace allstop::agent {
namespace {

// Returns when a part next has something to report.
BootTime AdvanceParts(State& state) {
  BootTime wake_at = kNever;
  for (auto id = state.active.begin(); id != state.active.end();) {
    Part& part = state.parts.at(*id);
    if (part.pending) TryStart(state, part);
    if (part.keeper) Supervise(state, part);
    if (IsSecondLookDue(part)) AdvanceSecondLook(state, part);
    if (state.now.boot >= part.relay_at) {
      part.relay_at = kNever;
      state.effects.relays.push_back(*id);
    }
    if (state.now.boot < part.quiet_until) wake_at = std::min(wake_at, part.quiet_until);
    id = HasWorkLeft(part) ? std::next(id) : state.active.erase(id);
  }
  return wake_at;
}

}  // namespace

Changes Core::NewStore(const Settings& settings, const std::string& state_id) {
  return NewRecords(settings, state_id);
}

absl::StatusOr<Core> Core::Load(Settings settings, const Records& records, const Instant& now) {
  ASSIGN_OR_RETURN(State state, LoadRecords(std::move(settings), records));
  Core core(std::move(state));
  core.SetTime(now);
  return core;
}

void Core::Recover(const Traces& traces) { agent::Recover(state_, traces); }

void Core::SetTime(const Instant& now) {
  state_.now = now;
  state_.clock.Advance(now.boot);
}

Effects Core::TakeEffects() {
  const AwakeTime now = state_.clock.now();
  Effects& effects = state_.effects;
  // This comes first, since it also notices a read that is overdue.
  effects.read = state_.look_ups.TakeRead(now, absl::IsDeadlineExceeded(state_.journal.error()));
  HandleDeferred(state_);
  CheckAdmissions(state_);
  EnforceLease(state_);
  effects.wake_at = RetireParts(state_);
  effects.wake_at = std::min(effects.wake_at, AdvanceParts(state_));
  effects.exit = AdvanceShutdown(state_);
  effects.wake_at = std::min(effects.wake_at, MaintainLink(state_));
  effects.write = state_.journal.TakeWrite(now);

  const bool ticking = !state_.active.empty() || !state_.journal.idle() ||
                       !state_.look_ups.idle() || state_.lease.may_power_off() || state_.shutdown;
  const absl::Duration sleep =
      std::min(ticking ? AwakeClock::kTick : kNever, state_.journal.LingerLeft(now));
  effects.wake_at = std::min(effects.wake_at, state_.now.boot + sleep);
  return std::exchange(effects, {});
}

void Core::OnHeadMessage(const wire::LinkResponse& message) {
  agent::OnHeadMessage(state_, message);
}

void Core::OnLinkDown(bool refused) { agent::OnLinkDown(state_, refused); }

void Core::OnKeeperStatus(const std::string& job_id, const wire::KeeperStatus& status) {
  agent::OnKeeperStatus(state_, job_id, status);
}

void Core::OnKeeperLost(const std::string& job_id) { agent::OnKeeperLost(state_, job_id); }

void Core::OnLaunchFailed(const std::string& job_id, const absl::Status& error) {
  FailStart(state_, state_.parts.at(job_id), MessageOf(error));
}

void Core::OnRead(const absl::StatusOr<Page>& page) {
  OnHistoryRead(state_, page);
  HandleDeferred(state_);
}

void Core::OnWritten(const absl::Status& status) {
  if (status.ok() != state_.journal.error().ok()) state_.link.HeartbeatSoon();
  state_.journal.OnWritten(status, state_.clock.now());
}

void Core::ProbeStore() { EditAgentRecord(state_); }

void Core::OnPreemptionNotice(std::optional<absl::Duration> time_left) {
  agent::OnPreemptionNotice(state_, time_left);
}

void Core::BeginShutdown() { agent::BeginShutdown(state_); }

void Core::OnStrays(const wire::HolderListing& listing) { agent::OnStrays(state_, listing); }

void Core::OnSecondLook(const std::string& job_id,
                        const absl::StatusOr<wire::HelperResponse>& answer) {
  agent::OnSecondLook(state_, job_id, answer);
}

void Core::CancelWithoutHead(const std::string& job_id, const wire::Cancel& cancel) {
  agent::CancelWithoutHead(state_, job_id, cancel);
}

absl::Status Core::CancelByLabel(const wire::LabelCancel& cancel) {
  return agent::CancelByLabel(state_, cancel);
}

absl::Status Core::RequestAdmission(PendingAdmission admission) {
  return agent::RequestAdmission(state_, std::move(admission));
}

void Core::WithdrawAdmission(const std::string& job_id) {
  agent::WithdrawAdmission(state_, job_id);
}

void Core::Pin(const std::string& job_id) { agent::Pin(state_, job_id); }

void Core::Unpin(const std::string& job_id) { state_.look_ups.Unpin(job_id); }

void Core::Expire(const std::string& end_time_key) { ExpirePart(state_, end_time_key); }

absl::Status Core::CheckInvariants() const { return agent::CheckInvariants(state_); }

}  // namespace allstop::agent
