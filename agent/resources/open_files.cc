#include "agent/resources/open_files.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "agent/resources/process_walk.h"
#include "common/base/printable.h"
#include "common/os/files.h"

namespace allstop::resources {
namespace {

// The kernel gives the first namespace this name on every machine.
constexpr char kInitialPidNamespace[] = "pid:[4026531836]";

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

using Visitor = std::function<void(const OpenFile&)>;

bool VisitDescriptors(const std::string& process, const Visitor& visit) {
  const auto numbers = ListDirectory(process + "/fd");
  if (!numbers.ok()) return false;
  for (const std::string& number : *numbers) {
    OpenFile file{.link = process + "/fd/" + number};
    std::error_code error;
    file.path = std::filesystem::read_symlink(file.link, error);
    if (error && error != std::errc::no_such_file_or_directory) return false;
    if (absl::StartsWith(file.path, "/")) visit(file);
  }
  return true;
}

bool VisitMappings(const std::string& process, const Visitor& visit) {
  const std::string maps = ReadFile(process + "/maps").value_or("");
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
    file.link = process + "/root" + file.path;
    visit(file);
  }
  return !maps.empty();
}

// The mappings are left out if there is `enough` after the descriptors.
Sight VisitFiles(pid_t pid, const Visitor& visit, const bool& enough) {
  const std::optional<pid_t> thread = LiveThread(pid);
  if (!thread) return Sight::kGone;
  const std::string process = absl::StrCat("/proc/", *thread);
  if (VisitDescriptors(process, visit) && (enough || VisitMappings(process, visit))) {
    return Sight::kSeen;
  }
  if (LiveThread(pid) != thread) return VisitFiles(pid, visit, enough);
  // A kernel thread has no memory of its own, and neither has a process that is exiting.
  const std::string sizes = ReadFile(process + "/statm").value_or("0 ");
  return absl::StartsWith(sizes, "0 ") ? Sight::kGone : Sight::kHidden;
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

// What follows "/dev/nvidia" in the file's name, if it is one of that driver's.
std::optional<absl::string_view> NvidiaSuffix(const OpenFile& file) {
  constexpr absl::string_view kStem = "/dev/nvidia";
  const absl::string_view path = absl::StripSuffix(file.path, " (deleted)");
  const size_t stem = path.rfind(kStem);
  if (stem == absl::string_view::npos) return std::nullopt;
  return path.substr(stem + kStem.size());
}

std::optional<int> GpuMinorOf(const OpenFile& file) {
  int number = 0;
  const bool numbered = absl::SimpleAtoi(NvidiaSuffix(file).value_or(""), &number);
  return numbered ? std::optional(number) : std::nullopt;
}

std::optional<GpuFiles::Look> LookAt(pid_t pid) {
  const std::optional<ProcessId> process = LiveProcess(pid);
  if (!process) return std::nullopt;
  GpuFiles::Look look{.process = *process,
                      .parent = ReadProcessStat(pid).value_or(ProcessStat()).parent};
  bool has_gpu = false;
  const auto note = [&](const OpenFile& file) {
    if (NvidiaSuffix(file)) look.uses_driver = true;
    if (const std::optional<int> number = GpuMinorOf(file)) {
      look.minors.insert(*number);
      has_gpu = true;
    }
  };
  look.inspected = VisitFiles(pid, note, has_gpu) == Sight::kSeen;
  return look;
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

std::string ReadProc(pid_t pid, absl::string_view file) {
  return ReadFile(absl::StrCat("/proc/", pid, "/", file)).value_or("");
}

std::string NameOf(pid_t pid) {
  return Printable(ReadProcessStat(pid).value_or(ProcessStat()).name);
}

v1::Process Survivor(pid_t pid, const std::string& resource) {
  v1::Process process;
  process.set_pid(pid);
  process.set_resource(resource);
  if (const std::optional<ProcessStat> stat = ReadProcessStat(pid)) {
    process.set_name(Printable(stat->name));
    process.set_state(std::string(1, stat->state));
    process.set_wait_channel(Printable(WaitChannel(pid)));
  }
  return process;
}

bool InPidNamespace() {
  const std::string own = NamespaceOf(0, "pid");
  return !own.empty() && own != kInitialPidNamespace;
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

absl::StatusOr<FileHolders> FindGpuHolders(const std::set<int>& but, const PidFilter& matter) {
  const auto is_wanted = [&](const OpenFile& open) {
    const std::optional<int> number = GpuMinorOf(open);
    return number && !but.contains(*number);
  };
  return Scan(is_wanted, matter, matter);
}

bool WatchesGpus(const std::string& name) {
  const std::array stems = {"nvidia-", "nv-", "dcgm", "allstop-"};
  return std::any_of(stems.begin(), stems.end(),
                     [&](const char* stem) { return absl::StartsWith(name, stem); });
}

const GpuFiles::Look* GpuFiles::Of(pid_t pid) {
  const auto [entry, added] = looks_.try_emplace(pid);
  if (added) entry->second = LookAt(pid);
  return entry->second ? &*entry->second : nullptr;
}

bool GpuFiles::AreEvidence() {
  const Look* self = Of(getpid());
  return (self != nullptr && self->uses_driver) || Exists("/dev/nvidiactl");
}

const GpuFiles::Look* GpuFiles::Behind(pid_t listed_pid) {
  const Look* look = Of(listed_pid);
  if (look == nullptr || look->uses_driver || !look->inspected || !AreEvidence()) return look;
  // It may have opened the GPU since.
  const std::optional<Look> again = LookAt(listed_pid);
  return again && again->inspected && !again->uses_driver ? nullptr : look;
}

bool GpuFiles::IsHeir(pid_t pid, const std::set<pid_t>& listed) {
  std::set<pid_t> lineage;
  for (const Look* look = Of(pid); look != nullptr && !look->minors.empty();
       look = Of(look->parent)) {
    if (listed.contains(look->process.pid)) return false;
    if (!lineage.insert(look->process.pid).second) break;
  }
  return !lineage.empty();
}

std::vector<pid_t> GpuFiles::HeirsOf(int minor_number, const std::set<pid_t>& listed) {
  std::vector<pid_t> heirs;
  for (const pid_t pid : AllPids().value_or(std::vector<pid_t>())) {
    if (IsHeir(pid, listed) && Of(pid)->minors.contains(minor_number) &&
        !WatchesGpus(NameOf(pid))) {
      heirs.push_back(pid);
    }
  }
  return heirs;
}

}  // namespace allstop::resources
