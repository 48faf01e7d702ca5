// Parts that begin on this node: those of `allstop exec`, and adopted processes. The head has to
// grant each, and it then starts like any other.
#pragma once

#include <optional>
#include <string>

#include "agent/daemon/core/state.h"

namespace allstop::agent {

absl::Status RequestJoin(State& state, PendingJoin join);

// Unset until the part's keeper has answered, or it is clear that none will.
std::optional<absl::Status> JoinResult(const State& state, const std::string& job_id);

// The caller has its answer, or has left. A part that has not been launched now never is.
void WithdrawJoin(State& state, const std::string& job_id);

// For use within the core.

void SendJoins(State& state);
void OnAdmissionRefusal(State& state, const wire::AdmissionRefusal& refusal);
void OnCallerCancel(State& state, Part& part, wire::Cancel cancel);

}  // namespace allstop::agent
