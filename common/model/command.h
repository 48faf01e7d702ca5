// Command.escaped: how arguments, values and directories that are not UTF-8 get through the API.
#pragma once

#include "allstop/v1/job.pb.h"
#include "common/base/status.h"

namespace allstop {

// For a command that holds the bytes themselves. One that is all UTF-8 is left as it is.
absl::Status EscapeIfNeeded(v1::Command& command);

// The command with the bytes themselves, which therefore must not be serialized.
absl::StatusOr<v1::Command> Unescaped(v1::Command command);

}  // namespace allstop
