#include "common/model/lease_watch.h"

#include "common/model/policy.h"

namespace allstop::agent {

void LeaseWatch::Renew(const wire::Lease& lease) {
  if (!lease_ || FromProto(lease.renewed_at()) >= FromProto(lease_->renewed_at())) lease_ = lease;
}

void LeaseWatch::Resume(wire::Lease stored) {
  // This copy is passed on like any lease. So it counts as a moment older than the original, which
  // then replaces it wherever the two meet.
  if (stored.armed()) {
    *stored.mutable_renewed_at() = ToProto(FromProto(stored.renewed_at()) - absl::Nanoseconds(1));
  }
  stored.set_armed(false);
  Renew(stored);
}

void LeaseWatch::Advance(BootTime now) {
  if (now < deadline()) {
    expired_at_.reset();
  } else if (!expired_at_) {
    expired_at_ = now;
  }
}

const v1::FallbackPolicy& LeaseWatch::policy() const {
  static const auto& defaults = *new v1::FallbackPolicy(DefaultFallbackPolicy());
  return lease_ ? lease_->policy() : defaults;
}

BootTime LeaseWatch::deadline() const { return lease_ ? FromProto(lease_->deadline()) : kNever; }

bool LeaseWatch::may_power_off() const { return lease_ && lease_->armed() && PowersOff(policy()); }

BootTime LeaseWatch::PowerOffTime(bool has_survivors) const {
  if (!expired_at_ || !may_power_off()) return kNever;
  if (!FencesWholeSet(policy()) && !has_survivors) return kNever;
  // The delay counts from when the expiry was noticed, so that a process that was paused first gets
  // to hear from the head. The margin lets a head that is alive make its decision first: it would
  // otherwise take this node for preempted, or not, as the race went.
  const absl::Duration margin = absl::Seconds(1) + HeartbeatInterval(policy());
  return *expired_at_ + FromProto(policy().fence_delay()) + margin;
}

}  // namespace allstop::agent
