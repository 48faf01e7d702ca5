// Containing whole process trees where there is no cgroup.
#pragma once

#include <csignal>
#include <string>
#include <utility>
#include <vector>

#include "common/os/process.h"
#include "common/os/subprocess.h"

namespace allstop {

// The subreapers that have registered in one directory. Each is above one program, and
// exits when the kernel says that it has no child left. It is known by a lock that it holds, so a
// stranger with its pid is never taken for it.
class Subreapers {
 public:
  // One is started as `allstop-keeper --subreaper DIRECTORY PROGRAM...`. It registers by locking a
  // record in the directory, whose name starts with the boot id.
  static constexpr char kOption[] = "--subreaper";
  // Has one kill all that is below it. It inherits orphans, and those send their parents the usual
  // signals.
  static constexpr int kKillOrder = SIGPWR;

  explicit Subreapers(std::string directory) : directory_(std::move(directory)) {}

  // The command that runs `program` below a new subreaper.
  Argv Command(const Argv& program) const;

  // An Unknown error if none is alive but one was killed, since what was below it may have got
  // away.
  absl::StatusOr<bool> Populated() const;

  // Whether this process is below one of them.
  bool ContainCaller() const;

  // Stops the processes below them.
  void Freeze() const;

  // Has the subreapers kill what is below them, including the caller. Does not wait.
  absl::Status Kill() const;

  // Drops the records of subreapers that were killed.
  void ForgetLost() const;

 private:
  struct Census {
    std::vector<ProcessId> alive;
    std::vector<std::string> lost;
  };

  absl::StatusOr<Census> Count() const;

  std::string directory_;
};

}  // namespace allstop
