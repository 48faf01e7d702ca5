// How a driver runs the head's core. For each event it calls SetTime and then the event's function,
// from jobs.h, node_sets.h, links.h, fallback.h or power_watch.h. It calls Tick every
// AwakeClock::kTick, and TakeEffects whenever it is about to wait.
#pragma once

#include "head/core/state.h"

namespace allstop::head {

void SetTime(State& state, const Instant& now);

void Tick(State& state);

// The result of Effects::write.
void OnWritten(State& state, const absl::Status& status);

// There are none once the term has ended.
Effects TakeEffects(State& state);

}  // namespace allstop::head
