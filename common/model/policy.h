// Defaults and limits of the two policies, and the times that follow from them.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "allstop/v1/job.pb.h"
#include "allstop/v1/node.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/base/time.h"

namespace allstop {

// Checks a policy from a request and makes its signal canonical. Unset fields stay unset.
absl::StatusOr<v1::StopPolicy> CheckStopPolicy(v1::StopPolicy policy);

absl::Status CheckTimeLimit(const v1::JobSpec& spec);

// `base`, with every field that `overrides` sets replaced. An empty name among the allowed strays
// is dropped, so that a list of just that one clears them.
v1::StopPolicy Override(v1::StopPolicy base, const v1::StopPolicy& overrides);
v1::FallbackPolicy Override(v1::FallbackPolicy base, const v1::FallbackPolicy& overrides);

v1::StopPolicy DefaultStopPolicy();
v1::FallbackPolicy DefaultFallbackPolicy();

// For a policy that has all of its fields.
absl::Status CheckFallbackPolicy(const v1::FallbackPolicy& policy);

// Checks a duration from a request.
absl::StatusOr<absl::Duration> CheckDuration(const google::protobuf::Duration& duration,
                                             absl::string_view name, absl::Duration min,
                                             absl::Duration max);

// A reboot counts, since it too ends all that runs on a machine.
inline bool PowersOff(const v1::FallbackPolicy& policy) {
  return policy.action() == v1::FallbackPolicy::STOP ||
         policy.action() == v1::FallbackPolicy::TERMINATE ||
         policy.action() == v1::FallbackPolicy::REBOOT;
}

// Silence between head and node ends no job, however long it lasts.
inline bool KeepsJobsWithoutHead(const v1::FallbackPolicy& policy) {
  return policy.on_head_lost() == v1::FallbackPolicy::KEEP;
}

// As the command line spells it.
std::string ActionName(v1::FallbackPolicy::Action action);

// Each setting's name and value, with the fallback first.
std::vector<std::pair<std::string, std::string>> ShowSettings(const v1::FallbackPolicy& policy);

// What a node does by itself for such an action: "power off" or "reboot".
const char* OwnActionName(v1::FallbackPolicy::Action action);

// One failed node takes the others with it.
inline bool FencesWholeSet(const v1::FallbackPolicy& policy) {
  return PowersOff(policy) && policy.scope() == v1::FallbackPolicy::NODE_SET;
}

// `process_name` is the kernel's short name, which has only the start of a long one.
bool IsAllowedStray(const Repeated<std::string>& allowed, const std::string& process_name);

absl::Duration LeaseWithSlack(const v1::FallbackPolicy& policy);

// Short enough that neither the lease nor the ack timeout hangs on a single heartbeat.
absl::Duration HeartbeatInterval(const v1::FallbackPolicy& policy);

}  // namespace allstop
