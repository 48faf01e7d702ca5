// Status, list and cancel for a local account that has no certificate. It sees only the jobs that
// run, or have run, as that account on this node. Those it could have ended with `kill` anyway.
#pragma once

#include <functional>
#include <string>

#include "agent/daemon/api/cancel_retrier.h"
#include "agent/daemon/api/peers.h"
#include "agent/daemon/driver/driver.h"
#include "allstop/internal/v1/caller.pb.h"

namespace allstop::agent {

struct LocalAccount {
  std::string name;
  // A job that names no account runs as this one.
  bool is_the_agents = false;
};

// `done` gets the serialized response of the request's method. It runs later, at most once, and not
// after the subscription has ended. It may end that.
Subscription AnswerOwnJobs(Driver& driver, Peers& peers, CancelRetrier& retrier,
                           LocalAccount account, wire::OwnJobsRequest request,
                           std::function<void(const absl::StatusOr<std::string>&)> done);

}  // namespace allstop::agent
