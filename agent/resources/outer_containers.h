// A keeper in a container may have the socket of its host's engine. The job can then start
// containers whose processes are in neither the keeper's /proc nor the lists of a newer NVIDIA
// driver. Only the engine can say that there are none.
#pragma once

#include <array>
#include <string>

#include "common/base/protos.h"
#include "common/base/status.h"

namespace allstop::resources {

struct EngineSocket {
  const char* cli;
  const char* option;
  const char* path;
};

inline constexpr std::array kEngineSockets = {
    EngineSocket{"docker", "--host", "/run/docker.sock"},
    EngineSocket{"podman", "--url", "/run/podman/podman.sock"},
};

// Those that run outside this PID namespace, on an engine that is open to this account, and that no
// part has labelled as its own.
absl::StatusOr<Repeated<std::string>> OuterContainers();

// Fails if there is one now that is not among the `earlier`.
absl::Status CheckNoOuterContainerIsNew(const Repeated<std::string>& earlier);

}  // namespace allstop::resources
