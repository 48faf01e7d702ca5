// Parts that begin on this node: those of `allstop exec` and of ssh, and adopted processes. The
// head has to grant each, and it then starts like any other.
#pragma once

#include <string>

#include "agent/daemon/core/state.h"

namespace allstop::agent {

// As Core's methods of these names.
absl::Status RequestAdmission(State& state, PendingAdmission admission);
void WithdrawAdmission(State& state, const std::string& job_id);

// Refuses those whose job id turns out to be in the history. For each round of events.
void CheckAdmissions(State& state);

void SendAdmissions(State& state);
void OnAdmissionRefusal(State& state, const wire::AdmissionRefusal& refusal);

}  // namespace allstop::agent
