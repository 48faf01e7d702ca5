#pragma once

#include "agent/config.h"
#include "agent/core/traces.h"

namespace allstop::agent {

// For a state that has just been loaded from `records`. It blocks.
absl::StatusOr<Traces> FindTraces(const AgentConfig& config, const State& state,
                                  const Records& records);

}  // namespace allstop::agent
