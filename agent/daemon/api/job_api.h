#pragma once

#include "agent/daemon/api/cancel_retrier.h"

namespace allstop::agent {

// Serves CancelJobs, GetJob, WaitJobs and ListNodes, for clients that cannot reach the head.
void ServeJobs(rpc::Server& server, Driver& driver, Peers& peers, CancelRetrier& retrier);

}  // namespace allstop::agent
