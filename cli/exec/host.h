#pragma once

#include <memory>
#include <optional>
#include <string>

#include "allstop/internal/v1/caller.pb.h"
#include "cli/exec/options.h"

namespace allstop::cli {

// Whoever provides the keeper of an `allstop exec`: the node's agent, or with --standalone, this
// process.
class Host {
 public:
  virtual ~Host() = default;

  // Returns the runtime directory of a keeper that is ready.
  virtual absl::StatusOr<std::string> Start(const ExecOptions& options) = 0;

  // Called again and again while no keeper answers on the job socket. Returns the part's end, if
  // that is known without one. `last` is what a keeper last said.
  virtual std::optional<wire::PartProgress> OnKeeperLost(const wire::PartProgress& last) = 0;

  // For a part that is gone, and has sent commands to the parts of other nodes. If the job is
  // ending, it waits for those, and fails unless they are gone too.
  virtual absl::Status AwaitSshNodes() { return absl::OkStatus(); }
};

std::unique_ptr<Host> MakeAgentHost();
std::unique_ptr<Host> MakeStandaloneHost();

}  // namespace allstop::cli
