// What the drivers of all kinds have in common. A driver runs in a process of its own,
// `allstop-helper drive`, and so may block, or hang: the keeper kills it at a deadline, and takes
// that for UNKNOWN, as it does an error. The process has the tracked resource's account and exec
// context, except for a claim, which gets the keeper's own.
#pragma once

#include <sys/types.h>

#include <string>

#include "allstop/internal/v1/helper.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"

namespace allstop::resources {

// Takes the resource to the request's rung, checks it, and fills in `response`. What it has put
// there counts even if it fails.
using Driver = absl::Status (*)(const wire::HelperRequest& request, wire::HelperResponse& response);

// Puts the result of the check into `response`, and returns OK.
absl::Status Found(wire::HelperResponse& response, v1::Check::Result result,
                   absl::string_view detail);

// NOT_FOUND unless this process is in the mount namespace that the resource has to be checked in.
absl::Status CheckMountNamespace(const wire::HelperRequest& request);

// Describes a process for a receipt. `pid` need not exist.
v1::Process Survivor(pid_t pid, const std::string& resource);
inline constexpr int kMostSurvivors = 16;

// The end of a sentence that asks for a check by hand. Empty for a part that has no head.
std::string ThenConfirmGone(const wire::HelperRequest& request);

}  // namespace allstop::resources
