// A head's whole store as one SQLite file, such as a backup.
#pragma once

#include <string>

#include "common/store/store.h"

namespace allstop {

// Fails unless WriteStoreFile could make `path`.
absl::Status CheckNewStoreFile(const std::string& path);

// The file appears whole or not at all, and only its owner may read it.
absl::Status WriteStoreFile(const std::string& path, const Records& records);

// Reads a copy, which it makes in `scratch_parent`, so that nothing is written beside the file.
absl::StatusOr<Records> ReadStoreFile(const std::string& path, const std::string& scratch_parent);

}  // namespace allstop
