#pragma once

#include <sys/types.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "common/base/status.h"
#include "common/os/fd.h"

namespace allstop {

// A cgroup v2 group, with all the groups below it. It need not exist.
class Cgroup {
 public:
  explicit Cgroup(std::string path) : path_(std::move(path)) {}

  // The group that a process is in.
  static absl::StatusOr<Cgroup> Of(pid_t pid);
  static absl::StatusOr<Cgroup> Own() { return Of(0); }

  const std::string& path() const { return path_; }
  Cgroup Child(absl::string_view name) const { return Cgroup(absl::StrCat(path_, "/", name)); }

  // The groups anywhere in this one's hierarchy whose names start with `prefix`.
  std::vector<Cgroup> FindInHierarchy(absl::string_view prefix) const;

  // Makes the missing parents too. Fails outside a cgroup v2 file system.
  absl::Status Create() const;

  // Whether this process could make a group below this one, and move processes there from it.
  bool IsWritable() const;

  // Moves a process here, with all of its threads.
  absl::Status Add(pid_t pid) const;

  // Fails while the group has a process. Once it is removed, nothing can enter it.
  absl::Status Remove() const;

  // A group that does not exist is empty, but only where cgroup v2 is mounted.
  absl::StatusOr<bool> Populated() const;

  absl::StatusOr<std::vector<pid_t>> Pids() const;

  // Sends `signals`, in order, to those of `pids` that are in the group, and to no process that has
  // taken over such a pid. Returns how many processes got them.
  int Signal(const std::vector<pid_t>& pids, const std::vector<int>& signals) const;

  // Sends SIGKILL to every process, including any that is being forked. Does not wait.
  absl::Status Kill() const;

  // Kill, then waits until the group is empty. Not for an event loop.
  absl::Status KillAndWait(absl::Duration timeout) const;

  // Stops the processes from running, and so from forking, and waits a moment for that to take
  // effect. A process in uninterruptible sleep is not waited for.
  void Freeze() const;
  void Thaw() const;

  // A file for EventLoop::WhenChanged.
  absl::StatusOr<Fd> OpenEvents() const;

 private:
  absl::Status CheckMounted() const;

  std::string path_;
};

}  // namespace allstop
