// Watching over keepers: passing on orders and leases, and replacing one that dies or hangs.
#pragma once

#include <string>

#include "agent/daemon/core/state.h"

namespace allstop::agent {

// How long after a part's grace the agent kills its cgroup itself, and how often from then on.
inline constexpr absl::Duration kBackstopDelay = absl::Seconds(1);

void Launch(State& state, Part& part, const wire::PartStart& start);

// The part may have processes, so it needs a keeper.
void Keep(State& state, Part& part);

// The part is gone, but the last agent may not have lived to dismiss its keeper. Left alone, that
// keeper would see its lease run out and power the node off.
void FindKeeper(State& state, Part& part);

// For a part that is gone. A keeper that is only forgotten would power the node off too.
void DismissKeeper(State& state, Part& part);

// The part's cancel is new or has changed.
void OrderStop(State& state, Part& part);

// Each keeper is to be sent the current lease.
void ForwardLease(State& state);

void OnKeeperLost(State& state, const std::string& job_id);
void OnOffNodeNoted(State& state, const std::string& job_id);

// For each round of events.
void Supervise(State& state, Part& part);

}  // namespace allstop::agent
