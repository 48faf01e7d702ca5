// How a driver runs an agent's core. For each event it calls SetTime and then the event's function,
// from here, link.h, parts.h, joins.h or keepers.h. Whenever it is about to wait, it calls
// TakeEffects.
#pragma once

#include <string>
#include <vector>

#include "agent/daemon/core/records.h"
#include "agent/daemon/core/state.h"
#include "agent/daemon/core/traces.h"

namespace allstop::agent {

void SetTime(State& state, const Instant& now);

// Takes up the parts of a state that LoadRecords has filled. A store can lose records, so a part
// that has left traces but has no record is taken over and stopped, or else counts as unknown.
void Recover(State& state, const Traces& traces);

// The result of Effects::write.
void OnWritten(State& state, const absl::Status& status);

// How long the cloud will leave the machine running, or unset once it has no such plans.
void OnPreemptionNotice(State& state, std::optional<absl::Duration> time_left);

Effects TakeEffects(State& state);

}  // namespace allstop::agent
