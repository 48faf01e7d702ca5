// Starting a part's keeper, as an agent does, and `allstop exec --standalone` without one.
#pragma once

#include <string>

#include "allstop/internal/v1/keeper.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/os/fd.h"
#include "common/os/subprocess.h"

namespace allstop {

// These two may wait for a disk.
absl::Status CheckKeeperIsInstalled();
// The lock is what keeps a part from ever having two keepers. It fails while one has the lock.
absl::StatusOr<Fd> LockPartDirectory(const std::string& directory);

struct KeeperOptions {
  // JOB NODE LOG_FORMAT. A keeper with these logs to this process's standard error, and one without
  // logs nowhere.
  Argv log_arguments;
  // Empty means this process's own.
  std::string cgroup;
};

// The keeper inherits `socket`, its end of a connection to whoever starts it, and `lock`. This does
// not wait for the program to load.
absl::StatusOr<Child> StartKeeper(const wire::KeeperSetup& setup, const Fd& socket, const Fd& lock,
                                  const KeeperOptions& options = {});

}  // namespace allstop
