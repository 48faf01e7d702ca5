#pragma once

#include <optional>

#include "allstop/internal/v1/keeper.pb.h"
#include "common/base/protos.h"
#include "common/base/time.h"

namespace allstop::agent {

// A node's lease, and when its running out calls for a power-off. The agent and each keeper hold
// one, so that any one of them is enough.
class LeaseWatch {
 public:
  // Ignores a lease that is older than the one held.
  void Renew(const wire::Lease& lease);

  // For a lease that is read from disk, where it may be older than it seems: a store can lose its
  // newest records without a sign. It still ends jobs on time. But it powers the node off only once
  // a process that has held it all along confirms it, with Renew.
  void Resume(wire::Lease stored);
  void Advance(BootTime now);

  const std::optional<wire::Lease>& lease() const { return lease_; }
  const v1::FallbackPolicy& policy() const;

  // kNever without a lease.
  BootTime deadline() const;

  // When Advance first found the lease to have run out.
  std::optional<BootTime> expired_at() const { return expired_at_; }
  bool expired() const { return expired_at_.has_value(); }

  // The set is armed, and its fallback powers nodes off.
  bool may_power_off() const;

  // When the node powers itself off if its ladders have ended by then, or kNever.
  BootTime PowerOffTime(bool has_survivors) const;

 private:
  std::optional<wire::Lease> lease_;
  std::optional<BootTime> expired_at_;
};

}  // namespace allstop::agent
