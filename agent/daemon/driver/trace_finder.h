#pragma once

#include "agent/daemon/core/traces.h"
#include "agent/daemon/driver/config.h"

namespace allstop::agent {

// For a state that has just been loaded from `records`. It blocks.
absl::StatusOr<Traces> FindTraces(const AgentConfig& config, const State& state,
                                  const Records& records);

}  // namespace allstop::agent
