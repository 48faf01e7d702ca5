#pragma once

#include "agent/daemon/api/peers.h"
#include "agent/daemon/driver/holder_finder.h"

namespace allstop::agent {

// Checks, without harm, what the fallback needs of this node: its store, containment, a way to
// power off, its peers and its GPUs. `notices` is the PreemptionWatcher's health.
Subscription Diagnose(Driver& driver, Peers& peers, HolderFinder& holders,
                      const std::optional<absl::Status>& notices, const Driver::Reply& reply);

}  // namespace allstop::agent
