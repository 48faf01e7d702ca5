// What a keeper tells the agent.
#pragma once

#include <string>

#include "agent/daemon/core/state.h"

namespace allstop::agent {

void OnKeeperStatus(State& state, const std::string& job_id, const wire::KeeperStatus& status);

}  // namespace allstop::agent
