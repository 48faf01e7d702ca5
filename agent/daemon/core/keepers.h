// Watching over keepers: passing on orders and leases, and replacing one that dies or hangs.
#pragma once

#include <string>

#include "agent/daemon/core/state.h"

namespace allstop::agent {

void OnKeeperStatus(State& state, const std::string& job_id, const wire::KeeperStatus& status);

// The connection has ended, or KeeperCommand::kAttach or kFind has failed.
void OnKeeperLost(State& state, const std::string& job_id);

// KeeperCommand::kLaunch has failed, with no keeper started.
void OnLaunchFailed(State& state, const std::string& job_id, const absl::Status& error);

// For use within the core.

void Launch(State& state, Part& part, const wire::PartStart& start);

// The part may have processes, so it needs a keeper.
void Keep(State& state, Part& part);

// The part is gone, but the last agent may not have lived to dismiss its keeper. Left alone, that
// keeper would see its lease run out and power the node off.
void FindKeeper(State& state, Part& part);

// The part's cancel is new or has changed.
void OrderStop(State& state, Part& part);

void ForwardLease(State& state);

void OnOffNodeNoted(State& state, const std::string& job_id);

// For each round of events.
void Supervise(State& state, Part& part);

}  // namespace allstop::agent
