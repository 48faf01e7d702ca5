#pragma once

#include <functional>
#include <string>

#include "agent/daemon/driver/driver.h"

namespace allstop::agent {

// Asks the head for a part, and calls `done` once, later, with the result. Ending the subscription
// before that withdraws the request.
absl::StatusOr<Subscription> Admit(Driver& driver, PendingAdmission admission,
                                   std::function<void(const absl::Status&)> done);

// The cgroup for a part that comes from the process `pid`: below that process's own, so that its
// limits still apply. FAILED_PRECONDITION means that the agent can make none there.
absl::StatusOr<std::string> CgroupBelow(pid_t pid, const State& state, const std::string& job_id);

}  // namespace allstop::agent
