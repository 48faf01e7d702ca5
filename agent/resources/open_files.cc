#include "agent/resources/open_files.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/os/files.h"
#include "common/text/printable.h"

namespace allstop::resources {
namespace {

// The kernel gives the first namespace this name on every machine.
constexpr char kInitialPidNamespace[] = "pid:[4026531836]";

absl::StatusOr<std::vector<pid_t>> AllPids() {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ListDirectory("/proc"));
  std::vector<pid_t> pids = ParsePids(absl::StrJoin(names, " "));
  std::erase(pids, getpid());
  std::sort(pids.begin(), pids.end());
  return pids;
}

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

std::optional<GpuFiles::Look> LookAt(pid_t pid) {
  const std::optional<ProcessId> process = LiveProcess(pid);
  if (!process) return std::nullopt;
  GpuFiles::Look look{.process = *process,
                      .parent = ReadProcessStat(pid).value_or(ProcessStat()).parent};
  bool has_gpu = false;
  const auto note = [&](const OpenFile& file) {
    constexpr absl::string_view kStem = "/dev/nvidia";
    const absl::string_view path = absl::StripSuffix(file.path, " (deleted)");
    const size_t stem = path.rfind(kStem);
    if (stem == absl::string_view::npos) return;
    look.uses_driver = true;
    if (int number = 0; absl::SimpleAtoi(path.substr(stem + kStem.size()), &number)) {
      look.minors.insert(number);
      has_gpu = true;
    }
  };
  look.inspected = VisitFiles(pid, note, has_gpu) == Sight::kSeen;
  return look;
}

}  // namespace

std::string ReadProc(pid_t pid, absl::string_view file) {
  return ReadFile(absl::StrCat("/proc/", pid, "/", file)).value_or("");
}

std::optional<ProcessId> LiveProcess(pid_t pid) {
  const std::string status = ReadProc(pid, "status");
  for (absl::string_view line : absl::StrSplit(status, '\n')) {
    pid_t leader = 0;
    if (absl::ConsumePrefix(&line, "Tgid:") && absl::SimpleAtoi(line, &leader) &&
        LiveThread(leader)) {
      return IdOf(leader);
    }
  }
  return std::nullopt;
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

absl::StatusOr<FileHolders> FindHolders(const wire::FileId& file) {
  FileHolders holders;
  std::set<pid_t> visited;
  // A holder may fork and exit during a pass, so those that are new get another. Only a pass in
  // which nobody vanished is sure to have missed nothing, and a busy machine may never give one.
  for (int pass = 0; pass < 8 && holders.restless; ++pass) {
    ASSIGN_OR_RETURN(const std::vector<pid_t> pids, AllPids());
    const size_t before = visited.size();
    for (const pid_t pid : pids) {
      if (!visited.insert(pid).second) continue;
      const std::optional<ProcessId> process = IdOf(pid);
      bool holds = false;
      const Sight sight = VisitFiles(
          pid, [&](const OpenFile& open) { holds = holds || Matches(open, file); }, holds);
      if (holds && process) holders.found.push_back(*process);
      if (!holds && sight == Sight::kHidden) holders.hidden.push_back(pid);
    }
    holders.restless = visited.size() > before;
  }
  if (getpid() != 1 && !IdOf(1)) holders.hidden.push_back(1);
  return holders;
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
    if (!IsHeir(pid, listed) || !Of(pid)->minors.contains(minor_number)) continue;
    const std::string name = NameOf(pid);
    const auto starts = [&](const char* stem) { return absl::StartsWith(name, stem); };
    if (!starts("nvidia-") && !starts("nv-") && !starts("dcgm") && !starts("allstop-")) {
      heirs.push_back(pid);
    }
  }
  return heirs;
}

}  // namespace allstop::resources
