#pragma once

#include "absl/strings/string_view.h"

namespace allstop::cli {

// `allstop far-side REQUEST`, which sshd runs for a job on another machine. It has the rights of
// the account that has logged in, and no others. Returns the exit code.
int RunFarSide(absl::string_view word);

}  // namespace allstop::cli
