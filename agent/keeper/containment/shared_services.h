// Daemons that the first job to need one starts, and that later jobs then use too: the master of an
// ssh connection with ControlPersist, and the network and namespace keepers of Podman. Each is a
// descendant of that first job, but ending it would break the others.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/os/process.h"

namespace allstop::agent {

enum class SharedService {
  // Podman ends these itself, when the last container that needs them has gone.
  kOfPodman,
  // It may be ended if it has no client left.
  kSshMaster,
  // Podman has no daemon, so a container and what serves it are descendants of the job.
  kOfAContainer,
};

// A quick test by the kernel's short name, which any program can take.
bool MayBeSharedService(const std::string& name);

// Outside a job that `uses_podman`, only the system's own copy of what serves nothing but Podman
// counts as Podman's.
std::optional<SharedService> IdentifySharedService(pid_t pid, bool uses_podman);

// Those of `pids` that carry an ssh master's connection, for ProxyJump or ProxyCommand. They are
// not its descendants, but those of the client that started it.
std::vector<pid_t> ProxiesOf(pid_t master, const std::vector<pid_t>& pids);

// Unlike any other master, it runs no command of its own.
bool IsPersistentMaster(pid_t ssh);

bool HasClients(pid_t master);

}  // namespace allstop::agent
