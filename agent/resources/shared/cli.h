// Calling the user's own CLI of an engine or a scheduler.
#pragma once

#include <algorithm>
#include <string>
#include <utility>

#include "common/os/files.h"
#include "common/os/subprocess.h"
#include "common/os/system.h"

namespace allstop::resources {

class Cli {
 public:
  // A driver has to answer before the keeper ends it, or it would forget what it has signalled.
  static BootTime Deadline() { return BootNow() + absl::Seconds(25); }

  explicit Cli(Argv program, BootTime deadline = Deadline())
      : program_(std::move(program)), deadline_(deadline) {}

  Argv Command(const Argv& arguments) const {
    Argv argv = program_;
    argv.insert(argv.end(), arguments.begin(), arguments.end());
    return argv;
  }

  absl::Duration TimeLeft() const { return std::min(absl::Seconds(10), deadline_ - BootNow()); }

  // DEADLINE_EXCEEDED if the call does not end in time.
  absl::StatusOr<RunResult> Run(const Argv& arguments) const {
    const absl::Duration timeout = TimeLeft();
    if (timeout < absl::Seconds(1)) return absl::DeadlineExceededError(Name() + " is too slow");
    return RunProgram({.argv = Command(arguments), .timeout = timeout});
  }

  // The output of a call that exits with 0.
  absl::StatusOr<std::string> Ask(const Argv& arguments) const {
    ASSIGN_OR_RETURN(RunResult result, Run(arguments));
    if (result.exit_code != 0) return result.AsError(Name());
    return std::move(result.output);
  }

 private:
  std::string Name() const { return program_[0].substr(program_[0].rfind('/') + 1); }

  Argv program_;
  BootTime deadline_;
};

}  // namespace allstop::resources
