// Reading /proc. A process may exit at any time, or be hidden from this account, so callers have to
// expect nothing where there was something.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "common/base/status.h"

namespace allstop {

// Of all processes that this account can see, this one included.
absl::StatusOr<std::vector<pid_t>> ListPids();

// The path of /proc/PID/NAME.
std::string ProcPath(pid_t pid, absl::string_view name);

// The content of that file, or the target of that link. Empty if it cannot be read.
std::string ReadProc(pid_t pid, absl::string_view name);
std::string ReadProcLink(pid_t pid, absl::string_view name);

// The value that the process was started with. Empty if there is none, or if it cannot be read.
std::string VariableOf(pid_t pid, absl::string_view name);

// The numbers in that directory, such as "fd" or "task".
absl::StatusOr<std::vector<int>> ListProc(pid_t pid, absl::string_view name);

// The numbers on one line of the file "status", such as "Uid".
std::vector<uint32_t> StatusNumbers(absl::string_view status, absl::string_view key);

}  // namespace allstop
