// Finished parts leave memory for the store's history. They are never deleted there, since a job id
// that has a record never starts again.
#pragma once

#include <string>

#include "agent/daemon/core/state.h"

namespace allstop::agent {

// As LookUps::Pin.
void Pin(State& state, const std::string& job_id);

// The result of Effects::read.
void OnHistoryRead(State& state, const absl::StatusOr<Page>& page);

// Moves some finished parts to the history, and drops from memory those that are stored there.
// Returns when to be called again.
BootTime RetireParts(State& state);

// As Core::Expire.
void ExpirePart(State& state, const std::string& end_time_key);

}  // namespace allstop::agent
