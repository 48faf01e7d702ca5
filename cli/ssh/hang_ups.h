// A cancel ends what reads a remote command's output on the near side, such as pdsh, at about the
// time when the command's own grace begins. Neither SIGPIPE nor SIGHUP may then cut that grace
// short, although both have to come as usual at any other time.
#pragma once

#include <string>

#include "absl/time/time.h"

namespace allstop::cli {

// From a hang-up to the order to stop, if one cancel is the cause of both.
inline constexpr absl::Duration kOrderDelay = absl::Seconds(2);

// Whether the part is ending, or begins to within `patience`.
bool IsEnding(const std::string& runtime_directory, absl::Duration patience);

// If `stream` is a pipe or a socket, puts a pipe in its place, and forks a process that copies from
// one to the other. Once nobody reads, that process hangs up too, unless the part is ending.
void ShieldOutput(int stream, const std::string& runtime_directory);

}  // namespace allstop::cli
