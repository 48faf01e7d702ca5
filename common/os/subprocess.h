// Starting programs. No shell is involved, and a child inherits no descriptor, signal mask,
// ignored signal or protection from the OOM killer by accident.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "allstop/internal/v1/account.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/base/time.h"
#include "common/os/fd.h"
#include "common/os/process.h"

namespace allstop {

using Argv = std::vector<std::string>;
using Environment = std::map<std::string, std::string>;

Environment OwnEnvironment();

// The PATH of an environment, or the usual one if it has none.
std::string SearchPath(const Environment& environment);

struct SpawnOptions {
  // The program is looked up on the PATH of `environment`.
  Argv argv;
  // Unset means this process's own.
  std::optional<Environment> environment;
  // The child's descriptors 0, 1, 2 and so on. -1, or none below 3, means /dev/null.
  std::vector<int> descriptors;
  // The first that can be entered becomes the working directory.
  std::vector<std::string> directories;
  // The child runs nothing of the program outside this cgroup.
  std::string cgroup;
  // A descriptor of the one in which the directories and the program are looked up, or -1.
  int mount_namespace = -1;
  // Unset means this process's own.
  std::optional<wire::Account> account;
  // See common/os/marks.h.
  uint64_t mark = 0;
};

// No child of this process becomes its program after `deadline`, until that is moved. The child
// looks at the clock itself, so this holds however long its parent is paused, and wherever.
void ForbidProgramsAfter(BootTime deadline);

// Kills the process group of each program that RunProgram is waiting for, on any thread.
void KillRunningPrograms();

// A child in a session of its own. Destroying this neither kills nor reaps it.
class Child {
 public:
  // Does not wait for the exec, which can hang on a file system.
  static absl::StatusOr<Child> Spawn(const SpawnOptions& options);

  pid_t pid() const { return pid_; }
  const Fd& pidfd() const { return pidfd_; }

  // Unlike IdOf, this does not wait while the child is in its exec.
  ProcessId id() const;

  // Blocks until the child has exited, reaps it, and returns its status as a shell would.
  int Wait() const;

  // Once the child has exited: why it never became the program, if so. Its exit code was then 127
  // for a missing program, and otherwise 126.
  absl::Status StartError() const;

  // Which of the directories the child has entered. Unset until it has.
  std::optional<std::string> EnteredDirectory() const;

 private:
  // What the child has said about its start.
  struct News {
    uint64_t start_ticks = 0;
    std::optional<size_t> directory;
    absl::Status error;
  };

  Child() = default;
  const News& ReadNews() const;

  pid_t pid_ = 0;
  Fd pidfd_;
  Fd errors_;
  std::string program_;
  std::vector<std::string> directories_;
  mutable News news_;
};

struct RunOptions {
  Argv argv;
  // Added to this process's own.
  Environment environment;
  std::string input;
  absl::Duration timeout = absl::Seconds(30);
};

struct RunResult {
  static constexpr size_t kLongest = 16 << 20;

  int exit_code = 0;
  // Each is cut off at kLongest.
  std::string output;
  std::string errors;

  // "<program> exited with <code>: <the end of what it printed>".
  absl::Status AsError(absl::string_view program) const;
};

// Runs a program to its end. At the timeout it kills the program's process group and fails.
absl::StatusOr<RunResult> RunProgram(const RunOptions& options);

// The paths at which `program` is looked for, in order.
std::vector<std::string> Candidates(const std::string& program, const Environment& environment);

// Where the PATH has `program`, or an error that names it.
absl::StatusOr<std::string> FindProgram(const std::string& program);

}  // namespace allstop
