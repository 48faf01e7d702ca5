// A keeper in a container may have the socket of its host's engine. The job can then start
// containers whose processes are in neither the keeper's /proc nor the lists of a newer NVIDIA
// driver. Only the engine can say that there are none.
#pragma once

#include <array>

#include "allstop/internal/v1/devices.pb.h"
#include "allstop/v1/job.pb.h"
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
absl::StatusOr<wire::OuterContainers> ListOuterContainers();

// Fails if there may be one now that is not among the `earlier`. Nothing shows such a container to
// be the job's, so `check` is then marked as being about a stranger.
absl::Status CheckNoOuterContainerIsNew(const wire::OuterContainers& earlier, v1::Check& check);

}  // namespace allstop::resources
