// What the node does by itself, when its lease runs out or the cloud takes it away.
#pragma once

#include <optional>

#include "agent/daemon/core/state.h"

namespace allstop::agent {

// Cancels every part once the lease has run out, and then powers the node off if its set says so.
void EnforceLease(State& state);

// As Core's method.
void OnPreemptionNotice(State& state, std::optional<absl::Duration> time_left);

}  // namespace allstop::agent
