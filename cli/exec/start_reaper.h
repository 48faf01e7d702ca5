#pragma once

#include <csignal>
#include <string>

#include "allstop/internal/v1/caller.pb.h"
#include "cli/exec/job_control.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/os/subprocess.h"

namespace allstop::cli {

// Tells a keeper where a command with this environment is to run.
wire::Greeting MakeGreeting(const Environment& environment);

struct ReaperOptions {
  std::string runtime_directory;
  // It is looked up on the PATH.
  std::string program;
  Argv argv;
  // Added to this process's own.
  StringMap environment;
  // The command's blocked signals.
  sigset_t mask;
  // The command has come over ssh, and is one of any number in its part.
  bool remote = false;
};

// Starts a reaper, which starts the command once the keeper has that on record. Returns the socket
// on which it sends its ReaperNews.
absl::StatusOr<Fd> StartReaper(const ReaperOptions& options, const JobControl& control);

}  // namespace allstop::cli
