#pragma once

#include "agent/daemon/api/peers.h"
#include "agent/daemon/driver/holder_finder.h"

namespace allstop::agent {

// Each is unset if the config file does not ask for it.
struct WatchersHealth {
  std::optional<absl::Status> preemption;
  std::optional<absl::Status> watchdog;
};

// Checks, without harm, what the fallback needs of this node: its store, containment, a way to
// power off, its peers and its GPUs.
Subscription Diagnose(Driver& driver, Peers& peers, HolderFinder& holders,
                      const WatchersHealth& watchers, const Driver::Reply& reply);

}  // namespace allstop::agent
