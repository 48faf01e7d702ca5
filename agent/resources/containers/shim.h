#pragma once

#include <string>

#include "agent/resources/shared/shim_call.h"
#include "allstop/internal/v1/helper.pb.h"
#include "common/base/status.h"

namespace allstop::resources {

// For docker, docker-compose and podman, and for sudo in front of them. It sends the call through a
// relay. Podman needs no service, so there may be no API to relay, and a wrapper may call anything.
// Their containers are marked on the command line instead.
absl::Status ShimEngine(ShimCall& call);

// As Kind::starts_work, Kind::detaches and Kind::is_relayed.
bool StartsContainers(const std::string& program, const Argv& arguments);
bool LeavesContainersRunning(const std::string& program, const Argv& arguments);
bool ReachesEngineSocket(const wire::Launch& launch);

}  // namespace allstop::resources
