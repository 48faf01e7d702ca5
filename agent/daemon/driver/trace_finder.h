#pragma once

#include "agent/daemon/core/traces.h"
#include "agent/daemon/driver/config.h"
#include "common/store/store.h"

namespace allstop::agent {

// For a state that has just been loaded from `store`. It blocks.
absl::StatusOr<Traces> FindTraces(const AgentConfig& config, const State& state, Store& store);

}  // namespace allstop::agent
