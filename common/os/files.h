// Files and directories. Errors name the path, and every descriptor is close-on-exec.
#pragma once

#include <fcntl.h>
#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/os/fd.h"

namespace allstop {

absl::StatusOr<Fd> Open(const std::string& path, int flags, mode_t mode = 0600);

// Reads to the end, or until it has more than `limit` bytes.
absl::StatusOr<std::string> ReadAll(int fd, size_t limit = SIZE_MAX);
absl::Status WriteAll(int fd, absl::string_view data);

absl::StatusOr<std::string> ReadFile(const std::string& path);

// Writes to a file that exists, such as a kernel interface.
absl::Status WriteExisting(const std::string& path, absl::string_view data);

enum class Durability { kUntilReboot, kSynced };

// Readers see the old content or the new, never a mixture.
absl::Status ReplaceFile(const std::string& path, absl::string_view data, mode_t mode = 0600,
                         Durability durability = Durability::kSynced);

// Renames, and makes the new name durable.
absl::Status RenameSynced(const std::string& from, const std::string& to);

bool Exists(const std::string& path);

// Makes the missing parents too. Only the last directory gets `mode`.
absl::Status MakeDirectories(const std::string& path, mode_t mode = 0700);

// MakeDirectories, with exactly `mode` whatever the umask.
absl::Status MakeSharedDirectory(const std::string& path, mode_t mode);

// The sorted names in a directory.
absl::StatusOr<std::vector<std::string>> ListDirectory(const std::string& path);
absl::StatusOr<std::vector<std::string>> ListSubdirectories(const std::string& path);

std::string DirectoryOf(const std::string& path);

// `path` made absolute, from `base` or else from the working directory.
std::string AbsolutePath(const std::string& path, const std::string& base = "");

// Makes `directory` if need be, and claims it for as long as the result is open.
absl::StatusOr<Fd> LockDirectory(const std::string& directory);

// Whether some process holds LockDirectory's claim. Returns its pid, or 0.
pid_t DirectoryOwner(const std::string& directory);

// A file that exists only in memory, positioned at its start.
absl::StatusOr<Fd> MemoryFile(absl::string_view content);

}  // namespace allstop
