// Hostfiles as MPI launchers and batch systems write them. docs/reference/cli.md has the syntax.
#pragma once

#include <string>
#include <vector>

#include "common/base/status.h"

namespace allstop {

// Room for the most nodes that a file may name, each with its settings and a comment.
inline constexpr size_t kHostfileLimitMib = 16;

// Each node once, in the order of its first mention, and at least one. An error starts with `path`
// and the line.
absl::StatusOr<std::vector<std::string>> ParseHostfile(absl::string_view text,
                                                       absl::string_view path);

}  // namespace allstop
