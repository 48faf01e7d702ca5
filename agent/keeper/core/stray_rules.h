#pragma once

#include <optional>

#include "allstop/internal/v1/helper.pb.h"
#include "allstop/internal/v1/keeper.pb.h"
#include "common/base/protos.h"
#include "common/base/time.h"

namespace allstop::agent {

// What the strays on a node's GPUs mean for a part. The helper that checks the GPUs only reports
// them, and ends them when it is told to. No stray ever gets a node quarantined or powered off.
class StrayRules {
 public:
  // It keeps the strays in `status`.
  StrayRules(const wire::KeeperSetup& setup, wire::KeeperStatus& status);

  void OnOrder(const wire::KeeperOrder& order);
  void OnCause(const v1::Cause& cause);

  // For the helper's next run. `stop` is the part's own policy.
  void AddOrder(const v1::FallbackPolicy& policy, const v1::StopPolicy& stop,
                wire::HelperRequest& request);

  // If a stray keeps the part from being gone, this makes the answer's check say so. It goes by the
  // policy and the turn as they are now, which may have changed while the helper ran.
  void Judge(BootTime now, const v1::FallbackPolicy& policy, wire::HelperResponse& answer);

 private:
  v1::FallbackPolicy::Strays RuleOf(const v1::FallbackPolicy& policy) const;
  std::optional<v1::Check> Objection(const wire::StrayReport& report,
                                     v1::FallbackPolicy::Strays rule, bool had_time) const;

  const wire::KeeperSetup& setup_;
  wire::KeeperStatus& status_;
  wire::KeeperOrder::Turn turn_ = wire::KeeperOrder::TURN_UNSPECIFIED;
  bool cancelled_ = false;
  BootTime first_report_ = kNever;
  // Made from the last request.
  wire::HelperRequest second_look_;
};

}  // namespace allstop::agent
