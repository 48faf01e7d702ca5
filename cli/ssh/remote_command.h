#pragma once

#include "allstop/internal/v1/ssh.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"

namespace allstop::cli {

// Starts the request's command below a reaper, in the request's part, and stands in for it towards
// sshd. This process ends when and how the command does, and leaves what that has started to the
// part. So the function returns only if the command was not started.
absl::Status RunRemoteCommand(const wire::FarRequest& request);

}  // namespace allstop::cli
