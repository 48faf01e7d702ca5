#include "agent/keeper/core/keeper_core.h"

#include "common/model/outcome.h"
#include "common/model/policy.h"

namespace allstop::agent {
namespace {

// An agent that is alive powers the node off first.
constexpr absl::Duration kAfterTheAgent = absl::Seconds(1);

}  // namespace

KeeperCore::KeeperCore(v1::StopPolicy policy, wire::KeeperStatus status,
                       std::vector<Resource*> resources)
    : policy_(std::move(policy)), status_(std::move(status)), resources_(std::move(resources)) {
  if (status_.has_lease()) lease_.Renew(status_.lease());
  if (status_.has_kill_at()) {
    ladder_.Resume(FromProto(status_.kill_at()), status_.receipt().has_kill_time());
  }
  command_ended_ = status_.receipt().has_exit_code();
  if (status_.has_caller_cancel()) {
    stop_order_ = status_.caller_cancel().policy();
    cause_ = status_.caller_cancel().cause();
  }
}

void KeeperCore::OnStarted(const Instant& now, int32_t leader_pid, uint64_t leader_start_ticks) {
  *status_.mutable_receipt()->mutable_start_time() = ToProto(now.wall);
  status_.set_leader_pid(leader_pid);
  status_.set_leader_start_ticks(leader_start_ticks);
}

void KeeperCore::OnCommandEnded(std::optional<int> exit_code, const std::string& error) {
  if (std::exchange(command_ended_, true) || status_.outcome() == v1::Part::VERIFIED) return;
  v1::Receipt& receipt = *status_.mutable_receipt();
  receipt.set_ended_by_itself(!ladder_.begun() && !stop_order_);
  if (exit_code) {
    receipt.set_exit_code(*exit_code);
    receipt.set_error(error);
    if (!error.empty()) receipt.clear_start_time();
  } else if (receipt.ended_by_itself() && receipt.adopted()) {
    receipt.set_exit_code(kOwnFailure);
    receipt.set_error("the adopted process has exited, and only its parent knows its status");
  } else if (receipt.ended_by_itself()) {
    receipt.set_exit_code(kOwnFailure);
    receipt.set_error(receipt.has_start_time()
                          ? "the command's exit status was lost with its keeper"
                          : "the start was cut short by a crash");
  }
}

void KeeperCore::OnOrder(const wire::KeeperOrder& order) {
  if (order.has_lease()) lease_.Renew(order.lease());
  if (order.has_stop()) stop_order_ = order.stop();
  if (order.has_cause() && !cause_) cause_ = order.cause();
  others_grace_ = FromProto(order.others_grace());
  dismissed_ = order.dismissed();
}

void KeeperCore::OnCallerCancel(const wire::Cancel& cancel) {
  if (!ending()) {
    *status_.mutable_caller_cancel() = cancel;
    stop_order_ = *status_.mutable_caller_cancel()->mutable_policy() =
        Override(policy_, cancel.policy());
    cause_ = cancel.cause();
  } else if (cancel.policy().has_grace()) {
    if (!stop_order_) stop_order_ = policy_;
    ShortenGrace(*stop_order_, cancel.policy());
  }
}

KeeperCore::Wish KeeperCore::Advance(const Instant& now) {
  lease_.Advance(now.boot);
  if (lease_.lease()) *status_.mutable_lease() = *lease_.lease();
  Wish wish;
  if (status_.outcome() != v1::Part::VERIFIED) {
    BeginIfCalledFor(now);
    if (ladder_.begun()) Climb(now);
    wish.wake_at = ladder_.wake_at();
  }

  const BootTime power_off_at = PowerOffTime();
  if (now.boot >= power_off_at) {
    wish.power_off = lease_.policy().action();
  } else {
    wish.wake_at =
        std::min({wish.wake_at, power_off_at, lease_.expired() ? kNever : lease_.deadline()});
  }
  wish.may_exit = dismissed_ || (status_.outcome() == v1::Part::VERIFIED && lease_.expired() &&
                                 power_off_at == kNever);
  return wish;
}

void KeeperCore::BeginIfCalledFor(const Instant& now) {
  if (!ending()) return;
  const bool first = !ladder_.begun();
  const auto is_ready = [](Resource* resource) { return resource->Ready(); };
  if (first && !std::all_of(resources_.begin(), resources_.end(), is_ready)) return;
  if (stop_order_) {
    if (first) policy_ = *stop_order_;
    ladder_.Begin(now.boot, FromProto(stop_order_->grace()));
  } else if (first) {
    status_.set_lease_expired(!command_ended_);
    if (!command_ended_)
      cause_ = MakeCause(v1::Cause::HEAD_LOST, "", "the lease ran out", now.wall);
    ladder_.Begin(now.boot, FromProto(policy_.grace()));
  }
  *status_.mutable_kill_at() = ToProto(ladder_.kill_at());
  if (!first) return;
  status_.set_outcome(v1::Part::PENDING);
  for (Resource* resource : resources_) {
    if (ladder_.kill_at() <= now.boot) resource->Halt();
    status_.set_resident_bytes(status_.resident_bytes() + resource->ResidentBytes());
  }
}

void KeeperCore::Climb(const Instant& now) {
  const absl::Duration kill_timeout = FromProto(lease_.policy().kill_timeout());
  for (Ladder::Step step;
       (step = ladder_.Next(now.boot, CheckAll(), kill_timeout)) != Ladder::Step::kWait;) {
    Take(step, now);
    if (step == Ladder::Step::kDeclareGone) return;
  }
  if (status_.outcome() != v1::Part::STUCK) return;
  v1::Receipt& receipt = *status_.mutable_receipt();
  receipt.clear_survivors();
  receipt.clear_survivor_count();
  for (Resource* resource : resources_) resource->NameSurvivors(receipt);
}

Ladder::Found KeeperCore::CheckAll() {
  v1::Receipt& receipt = *status_.mutable_receipt();
  receipt.clear_checks();
  bool all_gone = true;
  for (Resource* resource : resources_) all_gone = resource->Check(all_gone, receipt) && all_gone;
  if (all_gone) return Ladder::Found::kNothing;
  return std::ranges::all_of(resources_, &Resource::Concluded) ? Ladder::Found::kHopeless
                                                               : Ladder::Found::kSomething;
}

void KeeperCore::Take(Ladder::Step step, const Instant& now) {
  v1::Receipt& receipt = *status_.mutable_receipt();
  switch (step) {
    case Ladder::Step::kSignal:
      receipt.set_signal(policy_.signal());
      *receipt.mutable_signal_time() = ToProto(now.wall);
      for (Resource* resource : resources_) resource->Signal(policy_, receipt);
      break;
    case Ladder::Step::kKill:
      for (Resource* resource : resources_) resource->Kill(receipt);
      if (!receipt.has_kill_time()) *receipt.mutable_kill_time() = ToProto(now.wall);
      break;
    case Ladder::Step::kDeclareStuck:
      status_.set_outcome(v1::Part::STUCK);
      break;
    case Ladder::Step::kDeclareGone:
      status_.set_outcome(v1::Part::VERIFIED);
      *receipt.mutable_gone_time() = ToProto(now.wall);
      receipt.set_memory_released_bytes(status_.resident_bytes());
      receipt.clear_survivors();
      receipt.clear_survivor_count();
      break;
    case Ladder::Step::kWait:
      break;
  }
}

BootTime KeeperCore::PowerOffTime() const {
  const bool ladder_ended =
      status_.outcome() == v1::Part::VERIFIED || status_.outcome() == v1::Part::STUCK;
  if (!ladder_ended || dismissed_ || !lease_.expired()) return kNever;
  return kAfterTheAgent +
         std::max(lease_.PowerOffTime(HasLocalSurvivors(status_.outcome(), status_.receipt())),
                  *lease_.expired_at() + others_grace_);
}

}  // namespace allstop::agent
