// Which processes have a file open or mapped, by /proc. A process that is stuck with its memory
// lock held makes this hang.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "allstop/internal/v1/devices.pb.h"
#include "common/base/protos.h"
#include "common/os/process.h"

namespace allstop::resources {

struct OpenFile {
  // As the process's own mounts name it.
  std::string path;
  // Where it can be reached from here. For a mapping, that may be another file by now.
  std::string link;
  // These two are only set for a mapping.
  uint64_t file_system = 0;
  uint64_t inode = 0;
};

enum class Sight { kSeen, kHidden, kGone };

using FileVisitor = std::function<void(const OpenFile&)>;

// The mappings are left out if there is `enough` after the descriptors.
Sight VisitFiles(pid_t pid, const FileVisitor& visit, const bool& enough);

absl::StatusOr<wire::FileId> IdentifyFile(const std::string& path);

bool HasOpen(pid_t pid, const wire::FileId& file);

struct FileHolders {
  std::vector<ProcessId> found;
  // Those that this account may not inspect.
  std::vector<pid_t> hidden;
  // Processes kept vanishing before they could be looked at, so a holder that keeps forking may
  // have been missed.
  bool restless = true;
};

// Fails if `found` may not be all.
absl::Status CheckComplete(const FileHolders& holders);

using PidFilter = std::function<bool(pid_t)>;

// Among all processes but this one. `hidden` has only those that `matter`.
absl::StatusOr<FileHolders> FindHolders(const wire::FileId& file, const PidFilter& matter);

// Among the processes that `matter`, those with a file open that `is_wanted`.
absl::StatusOr<FileHolders> FindHoldersAmong(const PidFilter& matter,
                                             const std::function<bool(const OpenFile&)>& is_wanted);

}  // namespace allstop::resources
