// Trading a token for a certificate.
#pragma once

#include <string>

#include "allstop/v1/access_service.pb.h"
#include "common/base/status.h"
#include "head/core/access/keys.h"
#include "head/core/access/tokens.h"
#include "head/core/shared/state.h"
#include "head/core/types/requests.h"

namespace allstop::head {

// Changes nothing. `digest` is that of the request's secret, and `key_id` names its public key.
absl::StatusOr<Enrollment> PlanEnrollment(const SharedState& state, const Tokens& tokens,
                                          const Keys& keys, const v1::EnrollRequest& request,
                                          const std::string& digest, const std::string& key_id,
                                          const std::string& caller_host);

// The actor in the events of an enrolment.
inline std::string ActorOf(const Enrollment& plan) { return "token:" + plan.token_id; }

// Takes a plan that has just been made, and that its provider has confirmed. A node has to be in
// its set by now.
void CompleteEnrollment(SharedState& state, Tokens& tokens, Keys& keys, const Enrollment& plan,
                        const std::string& caller_host);

}  // namespace allstop::head
