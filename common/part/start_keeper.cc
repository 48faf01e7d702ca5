#include "common/part/start_keeper.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <utility>

#include "common/os/files.h"
#include "common/os/system.h"
#include "common/part/files.h"

namespace allstop {
namespace {

std::string KeeperProgram() { return SiblingProgram("allstop-keeper"); }

}  // namespace

absl::Status CheckKeeperIsInstalled() { return FindProgram(KeeperProgram()).status(); }

absl::StatusOr<Fd> LockPartDirectory(const std::string& directory) {
  ASSIGN_OR_RETURN(Fd lock, Open(directory, O_RDONLY | O_DIRECTORY));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) return ErrnoError("lock " + directory);
  return lock;
}

absl::StatusOr<Child> StartKeeper(const wire::KeeperSetup& setup, const Fd& socket, const Fd& lock,
                                  const KeeperOptions& options) {
  ASSIGN_OR_RETURN(const Fd input, MemoryFile(setup.SerializeAsString()));
  Argv argv = options.log_arguments;
  const int log = argv.empty() ? -1 : STDERR_FILENO;
  argv.insert(argv.begin(), KeeperProgram());
  static_assert(kAgentSocketFd == 3 && kDirectoryLockFd == 4);
  return Child::Spawn({.argv = std::move(argv),
                       .descriptors = {input.get(), -1, log, socket.get(), lock.get()},
                       .directories = {"/"},
                       .cgroup = options.cgroup});
}

}  // namespace allstop
