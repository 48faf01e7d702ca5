#pragma once

#include <functional>
#include <memory>

#include "agent/daemon/api/peers.h"

namespace allstop::agent {

// For a large set: finds out which hubs answer, and gets the whole roster from the one that has the
// newest. `done` gets null if none gives one in time that is as new as this agent's own list of
// hubs. It runs later, at most once, and not after the subscription has ended.
Subscription SurveySet(Driver& driver, Peers& peers, absl::Duration time_limit,
                       std::function<void(std::shared_ptr<const wire::Roster>)> done);

}  // namespace allstop::agent
