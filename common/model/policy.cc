#include "common/model/policy.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "common/base/duration.h"
#include "common/base/printable.h"
#include "common/model/names.h"
#include "common/model/signals.h"

namespace allstop {
namespace {

constexpr absl::Duration kLongest = absl::Hours(24);
// The policy is part of every renewal of a lease.
constexpr int kMostAllowedStrays = 32;
constexpr size_t kLongestProgramName = 64;
constexpr size_t kLongestProcessName = 15;

absl::Status CheckStrays(const v1::FallbackPolicy& policy) {
  if (!v1::FallbackPolicy::Strays_IsValid(policy.strays())) {
    return Invalid("the rule for strays has the unknown value ", policy.strays());
  }
  if (policy.allowed_strays_size() > kMostAllowedStrays) {
    return Invalid("at most ", kMostAllowedStrays, " strays can be allowed");
  }
  for (const std::string& name : policy.allowed_strays()) {
    if (name.size() > kLongestProgramName || Printable(name) != name ||
        absl::StrContains(name, "/")) {
      return Invalid(Quote(name), " is not the name of a process; give it as `allstop who` does");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::StopPolicy> CheckStopPolicy(v1::StopPolicy policy) {
  if (!policy.signal().empty()) {
    ASSIGN_OR_RETURN(*policy.mutable_signal(), CanonicalSignal(policy.signal()));
  }
  if (!v1::StopPolicy::SignalTo_IsValid(policy.signal_to())) {
    return Invalid("signal_to has the unknown value ", policy.signal_to());
  }
  RETURN_IF_ERROR(CheckDuration(policy.grace(), "grace", {}, kLongest).status());
  return policy;
}

absl::Status CheckTimeLimit(const v1::JobSpec& spec) {
  if (!spec.has_time_limit()) return absl::OkStatus();
  return CheckDuration(spec.time_limit(), "time limit", absl::Milliseconds(100), 3650 * kLongest)
      .status();
}

v1::StopPolicy Override(v1::StopPolicy base, const v1::StopPolicy& overrides) {
  if (overrides.has_grace()) base.clear_grace();  // Merging would mix the two durations' fields.
  base.MergeFrom(overrides);
  return base;
}

v1::FallbackPolicy Override(v1::FallbackPolicy base, const v1::FallbackPolicy& overrides) {
  if (overrides.has_lease()) base.clear_lease();
  if (overrides.has_ack_timeout()) base.clear_ack_timeout();
  if (overrides.has_kill_timeout()) base.clear_kill_timeout();
  if (overrides.has_fence_delay()) base.clear_fence_delay();
  if (!overrides.allowed_strays().empty()) base.clear_allowed_strays();
  base.MergeFrom(overrides);
  Repeated<std::string>& names = *base.mutable_allowed_strays();
  names.erase(std::remove(names.begin(), names.end(), ""), names.end());
  return base;
}

v1::StopPolicy DefaultStopPolicy() {
  v1::StopPolicy policy;
  policy.set_signal("TERM");
  policy.set_signal_to(v1::StopPolicy::AUTO);
  policy.mutable_grace()->set_seconds(30);
  return policy;
}

v1::FallbackPolicy DefaultFallbackPolicy() {
  v1::FallbackPolicy policy;
  policy.set_action(v1::FallbackPolicy::KILL_JOBS);
  policy.set_scope(v1::FallbackPolicy::NODE_SET);
  policy.mutable_lease()->set_seconds(60);
  policy.mutable_ack_timeout()->set_seconds(30);
  policy.mutable_kill_timeout()->set_seconds(60);
  policy.mutable_fence_delay()->set_seconds(30);
  policy.set_strays(v1::FallbackPolicy::HOLD);
  policy.set_on_head_lost(v1::FallbackPolicy::CANCEL);
  return policy;
}

absl::Status CheckFallbackPolicy(const v1::FallbackPolicy& policy) {
  if (!v1::FallbackPolicy::Action_IsValid(policy.action())) {
    return Invalid("the fallback action has the unknown value ", policy.action());
  }
  if (!v1::FallbackPolicy::Scope_IsValid(policy.scope())) {
    return Invalid("the scope has the unknown value ", policy.scope());
  }
  RETURN_IF_ERROR(CheckStrays(policy));
  if (!v1::FallbackPolicy::OnHeadLost_IsValid(policy.on_head_lost())) {
    return Invalid("on_head_lost has the unknown value ", policy.on_head_lost());
  }
  if (KeepsJobsWithoutHead(policy) && PowersOff(policy)) {
    return Invalid(
        "only a set with the fallback kill-jobs can keep its jobs when the head is lost; ",
        "for the fallback ", ActionName(policy.action()), ", give --on-head-lost cancel");
  }
  const absl::Duration tenth = absl::Milliseconds(100);
  RETURN_IF_ERROR(CheckDuration(policy.lease(), "lease", 5 * tenth, kLongest).status());
  RETURN_IF_ERROR(CheckDuration(policy.ack_timeout(), "ack timeout", tenth, kLongest).status());
  RETURN_IF_ERROR(CheckDuration(policy.kill_timeout(), "kill timeout", tenth, kLongest).status());
  return CheckDuration(policy.fence_delay(), "fence delay", {}, kLongest).status();
}

absl::StatusOr<absl::Duration> CheckDuration(const google::protobuf::Duration& duration,
                                             absl::string_view name, absl::Duration min,
                                             absl::Duration max) {
  const absl::Duration value = FromProto(duration);
  const bool well_formed =
      duration.seconds() >= 0 && duration.nanos() >= 0 && duration.nanos() < 1'000'000'000;
  if (well_formed && value >= min && value <= max) return value;
  return Invalid("the ", name, " must be from ", absl::FormatDuration(min), " to ",
                 absl::FormatDuration(max), ", not ", absl::FormatDuration(value));
}

std::string ActionName(v1::FallbackPolicy::Action action) {
  return ChoiceName(v1::FallbackPolicy::Action_Name(action));
}

std::vector<std::pair<std::string, std::string>> ShowSettings(const v1::FallbackPolicy& policy) {
  using Policy = v1::FallbackPolicy;
  const auto& allowed = policy.allowed_strays();
  const Policy::Strays strays = Override(DefaultFallbackPolicy(), policy).strays();
  return {{"fallback", absl::StrCat(ActionName(policy.action()), " (",
                                    ChoiceName(Policy::Scope_Name(policy.scope())), ")")},
          {"on head lost",
           KeepsJobsWithoutHead(policy) ? "keep, so the Bounded promise is off" : "cancel"},
          {"lease", ShowDuration(FromProto(policy.lease()))},
          {"ack timeout", ShowDuration(FromProto(policy.ack_timeout()))},
          {"kill timeout", ShowDuration(FromProto(policy.kill_timeout()))},
          {"fence delay", ShowDuration(FromProto(policy.fence_delay()))},
          {"strays",
           absl::StrCat(ChoiceName(Policy::Strays_Name(strays)),
                        allowed.empty() ? "" : ", but allow ", absl::StrJoin(allowed, ", "))}};
}

const char* OwnActionName(v1::FallbackPolicy::Action action) {
  return action == v1::FallbackPolicy::REBOOT ? "reboot" : "power off";
}

bool IsAllowedStray(const Repeated<std::string>& allowed, const std::string& process_name) {
  return std::ranges::any_of(allowed, [&](const std::string& name) {
    return name.substr(0, kLongestProcessName) == process_name;
  });
}

absl::Duration LeaseWithSlack(const v1::FallbackPolicy& policy) {
  return FromProto(policy.lease()) * 115 / 100;
}

absl::Duration HeartbeatInterval(const v1::FallbackPolicy& policy) {
  return std::min(
      {FromProto(policy.lease()) / 20, FromProto(policy.ack_timeout()) / 4, absl::Seconds(3)});
}

}  // namespace allstop
