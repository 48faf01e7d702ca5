#include "common/part/enclosing_parts.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/str_split.h"
#include "common/model/resources.h"
#include "common/os/files.h"
#include "common/os/system.h"
#include "common/part/files.h"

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
         std::ranges::any_of(ShimmedPrograms(), [&](const std::string& name) {
           return LeadsToHelper(directory + "/" + name);
         });
}

std::vector<std::string> RuntimeDirectoriesOnPath() {
  std::vector<std::string> directories;
  const std::vector<std::string> entries = absl::StrSplit(GetEnv("PATH"), ':');
  for (const std::string& entry : entries) {
    const std::string directory = DirectoryOf(entry);
    const bool has_spare = std::ranges::count(entries, ShimDirectory(SpareOf(directory))) > 0;
    if (has_spare || (IsShimDirectory(entry) && !directory.starts_with(kSparePrefix))) {
      directories.push_back(directory);
    }
  }
  return directories;
}

std::vector<std::string> EnclosingParts(const std::string& own_directory,
                                        const std::string& listed) {
  // The variable may have come from another machine, or outlived its part.
  const auto is_no_outer_part = [&](const std::string& directory) {
    return directory == own_directory || !Exists(directory);
  };
  std::vector<std::string> directories = absl::StrSplit(listed, ':', absl::SkipEmpty());
  if (std::ranges::all_of(directories, is_no_outer_part)) directories = RuntimeDirectoriesOnPath();
  std::erase_if(directories, is_no_outer_part);
  return directories;
}

}  // namespace allstop
