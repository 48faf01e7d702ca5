#include "agent/resources/claims/open_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <filesystem>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "agent/resources/claims/process_walk.h"
#include "common/os/proc.h"

namespace allstop::resources {
namespace {

bool VisitDescriptors(pid_t pid, const FileVisitor& visit) {
  const auto numbers = ListProc(pid, "fd");
  if (!numbers.ok()) return false;
  for (const int number : *numbers) {
    OpenFile file{.link = ProcPath(pid, absl::StrCat("fd/", number))};
    std::error_code error;
    file.path = std::filesystem::read_symlink(file.link, error);
    if (error && error != std::errc::no_such_file_or_directory) return false;
    if (absl::StartsWith(file.path, "/")) visit(file);
  }
  return true;
}

bool VisitMappings(pid_t pid, const FileVisitor& visit) {
  const std::string maps = ReadProc(pid, "maps");
  for (const absl::string_view line : absl::StrSplit(maps, '\n')) {
    // "RANGE PERMISSIONS OFFSET MAJOR:MINOR INODE PATH"
    const std::vector<absl::string_view> fields = absl::StrSplit(line, absl::MaxSplits(' ', 5));
    OpenFile file;
    if (fields.size() < 6 || !absl::SimpleAtoi(fields[4], &file.inode) || file.inode == 0) continue;
    const std::pair<absl::string_view, absl::string_view> halves = absl::StrSplit(fields[3], ':');
    uint32_t high = 0;
    uint32_t low = 0;
    if (absl::SimpleHexAtoi(halves.first, &high) && absl::SimpleHexAtoi(halves.second, &low)) {
      file.file_system = makedev(high, low);
    }
    file.path = std::string(absl::StripLeadingAsciiWhitespace(fields[5]));
    file.link = ProcPath(pid, "root" + file.path);
    visit(file);
  }
  return !maps.empty();
}

bool SameFile(const wire::FileId& a, const wire::FileId& b) {
  if (a.type() != b.type()) return false;
  if (a.type() != 0) return a.device_number() == b.device_number();
  return a.file_system() == b.file_system() && a.inode() == b.inode() && a.birth() == b.birth();
}

bool Matches(const OpenFile& open, const wire::FileId& file) {
  if (open.inode != 0) {
    const bool same_inode = open.inode == file.inode();
    if (same_inode && open.file_system == file.file_system()) return true;
    // Btrfs and overlays give mappings another file system's number, and a container has its own
    // nodes for the same devices.
    if (!same_inode && (file.type() == 0 || !absl::StartsWith(open.path, "/dev/"))) return false;
  }
  const absl::StatusOr<wire::FileId> id = IdentifyFile(open.link);
  return id.ok() && SameFile(*id, file);
}

absl::StatusOr<FileHolders> Scan(const std::function<bool(const OpenFile&)>& is_wanted,
                                 const PidFilter& look_at, const PidFilter& matter_if_hidden) {
  FileHolders holders;
  const auto visit = [&](const ProcessId& process) {
    if (!look_at(process.pid)) return IsAlive(process);
    bool holds = false;
    const Sight sight = VisitFiles(
        process.pid, [&](const OpenFile& open) { holds = holds || is_wanted(open); }, holds);
    if (holds) {
      holders.found.push_back(process);
    } else if (sight == Sight::kHidden && matter_if_hidden(process.pid)) {
      holders.hidden.push_back(process.pid);
    } else {
      return sight != Sight::kGone && IsAlive(process);
    }
    return true;
  };
  ASSIGN_OR_RETURN(const bool complete, WalkProcesses(visit));
  holders.restless = !complete;
  return holders;
}

}  // namespace

Sight VisitFiles(pid_t pid, const FileVisitor& visit, const bool& enough) {
  const std::optional<pid_t> thread = LiveThread(pid);
  if (!thread) return Sight::kGone;
  if (VisitDescriptors(*thread, visit) && (enough || VisitMappings(*thread, visit))) {
    return Sight::kSeen;
  }
  if (LiveThread(pid) != thread) return VisitFiles(pid, visit, enough);
  // A kernel thread has no memory of its own, and neither has a process that is exiting.
  const std::string sizes = ReadProc(*thread, "statm");
  return sizes.empty() || absl::StartsWith(sizes, "0 ") ? Sight::kGone : Sight::kHidden;
}

absl::StatusOr<wire::FileId> IdentifyFile(const std::string& path) {
  struct statx about {};
  // From the cache, so that a file server that is away does not matter.
  if (statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO | STATX_BTIME,
            &about) != 0) {
    return ErrnoError(path);
  }
  if (S_ISDIR(about.stx_mode)) return Refused(path, " is a directory");
  wire::FileId id;
  if (S_ISCHR(about.stx_mode) || S_ISBLK(about.stx_mode)) {
    id.set_type(about.stx_mode & S_IFMT);
    id.set_device_number(makedev(about.stx_rdev_major, about.stx_rdev_minor));
  }
  id.set_file_system(makedev(about.stx_dev_major, about.stx_dev_minor));
  id.set_inode(about.stx_ino);
  if ((about.stx_mask & STATX_BTIME) != 0) {
    id.set_birth(about.stx_btime.tv_sec * 1'000'000'000 + about.stx_btime.tv_nsec);
  }
  return id;
}

bool HasOpen(pid_t pid, const wire::FileId& file) {
  bool holds = false;
  VisitFiles(
      pid, [&](const OpenFile& open) { holds = holds || Matches(open, file); }, holds);
  return holds;
}

absl::Status CheckComplete(const FileHolders& holders) {
  if (!holders.hidden.empty()) {
    const pid_t pid = holders.hidden[0];
    return Refused("this account may not inspect pid ", pid, " (", NameOf(pid),
                   "), which may be the job's");
  }
  if (!holders.restless) return absl::OkStatus();
  return Refused("processes came and went faster than they could be looked at");
}

absl::StatusOr<FileHolders> FindHolders(const wire::FileId& file, const PidFilter& matter) {
  return Scan([&](const OpenFile& open) { return Matches(open, file); },
              [](pid_t /*pid*/) { return true; }, matter);
}

absl::StatusOr<FileHolders> FindHoldersAmong(
    const PidFilter& matter, const std::function<bool(const OpenFile&)>& is_wanted) {
  return Scan(is_wanted, matter, matter);
}

}  // namespace allstop::resources
