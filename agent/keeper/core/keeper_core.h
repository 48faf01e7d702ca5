#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/keeper/core/ladder.h"
#include "agent/keeper/core/resource.h"
#include "allstop/internal/v1/keeper.pb.h"
#include "common/model/lease_watch.h"

namespace allstop::agent {

// A keeper's decisions. It runs the ladder when it is ordered to, when the command exits, when its
// caller ends, or when the lease runs out, and touches the world only through its resources.
class KeeperCore {
 public:
  // `status` is the last that an earlier keeper of the part left, or empty.
  KeeperCore(v1::StopPolicy policy, wire::KeeperStatus status, std::vector<Resource*> resources);

  void OnStarted(const Instant& now, int32_t leader_pid, uint64_t leader_start_ticks);

  // Without an exit code, the status is not known. With an error, the command never ran.
  void OnCommandEnded(std::optional<int> exit_code, const std::string& error = "");

  void OnOrder(const wire::KeeperOrder& order);

  // `allstop exec` has asked for the end, or has died.
  void OnCallerCancel(const wire::Cancel& cancel);

  struct Wish {
    BootTime wake_at = kNever;
    std::optional<v1::FallbackPolicy::Action> power_off;
    // There is nothing left to keep, once the status is on disk.
    bool may_exit = false;
  };

  // To be called after each round of events.
  Wish Advance(const Instant& now);

  const wire::KeeperStatus& status() const { return status_; }
  // For resources, which learn things between the rungs too.
  v1::Receipt& receipt() { return *status_.mutable_receipt(); }
  // Something has called for the ladder.
  bool ending() const {
    return ladder_.begun() || stop_order_ || command_ended_ || lease_.expired();
  }
  const std::optional<v1::Cause>& cause() const { return cause_; }
  const LeaseWatch& lease() const { return lease_; }
  bool dismissed() const { return dismissed_; }

 private:
  void BeginIfCalledFor(const Instant& now);
  void Climb(const Instant& now);
  Ladder::Found CheckAll();
  void Take(Ladder::Step step, const Instant& now);
  BootTime PowerOffTime() const;

  v1::StopPolicy policy_;
  wire::KeeperStatus status_;
  std::vector<Resource*> resources_;
  Ladder ladder_;
  LeaseWatch lease_;
  std::optional<v1::StopPolicy> stop_order_;
  std::optional<v1::Cause> cause_;
  absl::Duration others_grace_;
  bool command_ended_ = false;
  bool dismissed_ = false;
};

}  // namespace allstop::agent
