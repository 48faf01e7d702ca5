#include "common/part/enclosing_parts.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/str_split.h"
#include "common/os/files.h"
#include "common/os/system.h"
#include "common/part/files.h"
#include "common/part/job_socket.h"

namespace allstop {

bool LeadsToHelper(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::read_symlink(path, ignored).filename() == "allstop-helper" ||
         std::filesystem::equivalent(path, "/proc/self/exe", ignored);
}

bool IsShimDirectory(const std::string& directory) {
  if (directory != ShimDirectory(DirectoryOf(directory))) return false;
  // A spare is known by its name, so that a kill does not wait for the disk that it is on.
  return directory.starts_with(SpareOf(kStandaloneTagPrefix)) ||
         std::any_of(kShimmedPrograms.begin(), kShimmedPrograms.end(),
                     [&](const char* name) { return LeadsToHelper(directory + "/" + name); });
}

std::vector<std::string> RuntimeDirectoriesOnPath() {
  std::vector<std::string> doors;
  const std::vector<std::string> entries = absl::StrSplit(GetEnv("PATH"), ':');
  for (const std::string& entry : entries) {
    const std::string door = DirectoryOf(entry);
    const bool has_spare = std::ranges::count(entries, ShimDirectory(SpareOf(door))) > 0;
    if (has_spare || (IsShimDirectory(entry) && !door.starts_with(kSparePrefix))) {
      doors.push_back(door);
    }
  }
  return doors;
}

std::vector<std::string> EnclosingParts(const std::string& own_door, const std::string& listed) {
  // The variable may have come from another machine, or outlived its part.
  const auto is_no_outer_part = [&](const std::string& door) {
    return door == own_door || !Exists(door);
  };
  std::vector<std::string> doors = absl::StrSplit(listed, ':', absl::SkipEmpty());
  if (std::ranges::all_of(doors, is_no_outer_part)) doors = RuntimeDirectoriesOnPath();
  std::erase_if(doors, is_no_outer_part);
  return doors;
}

}  // namespace allstop
