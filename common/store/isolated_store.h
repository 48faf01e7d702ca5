// A child process inherits its parent's open files and closes them as it becomes its program. On
// NFS or FUSE that waits for the server, so a store on a disk that hangs would hold up every
// program that the daemon starts, including the one that powers a node off.
#pragma once

#include <functional>
#include <memory>

#include "common/store/store.h"

namespace allstop {

// Opens and uses a store on a thread with a descriptor table of its own, of which children get no
// copy. Each call still blocks its caller.
absl::StatusOr<std::unique_ptr<Store>> OpenIsolated(
    const std::function<absl::StatusOr<std::unique_ptr<Store>>()>& open);

}  // namespace allstop
