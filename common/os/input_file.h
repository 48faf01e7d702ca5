// Files that a user names. A mistyped path may lead to a device or a data set, so each read has a
// limit. docs/reference/configuration.md states them.
#pragma once

#include <string>

#include "common/base/status.h"

namespace allstop {

// Fails as soon as more than `limit_mib` MiB have been read. `name` is for messages.
absl::StatusOr<std::string> ReadInput(int fd, const std::string& name, size_t limit_mib);

// The usual limit is for config files, certificates, keys and tokens.
absl::StatusOr<std::string> ReadInputFile(const std::string& path, size_t limit_mib = 1);

// The file's content without the white space around it.
absl::StatusOr<std::string> ReadWord(const std::string& path);

}  // namespace allstop
