// What a keeper tells the agent.
#pragma once

#include <string>

#include "agent/daemon/core/state.h"

namespace allstop::agent {

// Takes over what the status says of commands that have come or gone over ssh.
void NoteRemoteCommands(State& state, Part& part, const wire::KeeperStatus& status);

void OnKeeperStatus(State& state, const std::string& job_id, const wire::KeeperStatus& status);

}  // namespace allstop::agent
