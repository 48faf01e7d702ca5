#pragma once

#include <functional>

#include "agent/daemon/driver/driver.h"
#include "allstop/internal/v1/peer.pb.h"

namespace allstop::agent {

// This node's side of a relay: carries out the cancel, if there is one, and reports on its parts.
// `done` runs later, at most once, and not after the subscription has ended. The cancel stands even
// if it ends early.
Subscription AnswerRelay(Driver& driver, const wire::RelayRequest& request,
                         std::function<void(const wire::RelayResponse&)> done);

}  // namespace allstop::agent
