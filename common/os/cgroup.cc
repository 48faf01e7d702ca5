#include "common/os/cgroup.h"

#include <linux/magic.h>
#include <poll.h>
#include <sys/vfs.h>

#include <algorithm>
#include <cerrno>
#include <csignal>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/os/files.h"
#include "common/os/proc.h"
#include "common/os/process.h"
#include "common/os/system.h"

namespace allstop {
namespace {

constexpr absl::Duration kFreezeTimeout = absl::Milliseconds(100);
constexpr size_t kPidfdsAtOnce = 512;

// mountinfo writes a space in a path as \040.
std::string Unescape(absl::string_view field) {
  std::string plain;
  return absl::CUnescape(field, &plain) ? plain : std::string(field);
}

absl::StatusOr<std::string> PathInHierarchy(pid_t pid) {
  ASSIGN_OR_RETURN(const std::string memberships,
                   ReadFile(pid == 0 ? "/proc/self/cgroup" : ProcPath(pid, "cgroup")));
  for (absl::string_view line : absl::StrSplit(memberships, '\n')) {
    if (absl::ConsumePrefix(&line, "0::")) return std::string(absl::StripSuffix(line, "/"));
  }
  return Refused("this machine has no cgroup v2 hierarchy");
}

}  // namespace

absl::StatusOr<Cgroup> Cgroup::Of(pid_t pid) {
  ASSIGN_OR_RETURN(const std::string own, PathInHierarchy(pid));
  if (absl::StartsWith(own + "/", "/../")) {
    return Refused("the process is outside this cgroup namespace");
  }
  ASSIGN_OR_RETURN(const std::string mounts, ReadFile("/proc/self/mountinfo"));
  // v2 may be mounted beside v1 controllers, and a later mount may hide an earlier one.
  const std::vector<absl::string_view> lines = absl::StrSplit(mounts, '\n');
  for (auto line = lines.rbegin(); line != lines.rend(); ++line) {
    const std::vector<absl::string_view> fields = absl::StrSplit(*line, ' ');
    if (fields.size() < 5 || !absl::StrContains(*line, " - cgroup2 ")) continue;
    const std::string root(absl::StripSuffix(Unescape(fields[3]), "/"));
    if (!absl::StartsWith(own + "/", root + "/")) continue;
    Cgroup group(Unescape(fields[4]) + own.substr(root.size()));
    if (group.CheckMounted().ok()) return group;
  }
  return Refused("cgroup v2 is not mounted");
}

std::vector<Cgroup> Cgroup::FindInHierarchy(absl::string_view prefix) const {
  Cgroup top = *this;
  if (!top.CheckMounted().ok()) return {};
  while (top.path_ != "/" && Cgroup(DirectoryOf(top.path_)).CheckMounted().ok()) {
    top = Cgroup(DirectoryOf(top.path_));
  }
  std::vector<Cgroup> found;
  for (std::vector<Cgroup> left = {top}; !left.empty();) {
    const Cgroup group = std::move(left.back());
    left.pop_back();
    for (const auto& name : ListSubdirectories(group.path_).value_or(std::vector<std::string>())) {
      left.push_back(group.Child(name));
      if (absl::StartsWith(name, prefix)) found.push_back(left.back());
    }
  }
  return found;
}

absl::Status Cgroup::Create() const {
  RETURN_IF_ERROR(CheckMounted());
  return MakeDirectories(path_, 0755);
}

bool Cgroup::IsWritable() const {
  return access(path_.c_str(), W_OK) == 0 && access((path_ + "/cgroup.procs").c_str(), W_OK) == 0;
}

absl::Status Cgroup::Add(pid_t pid) const {
  return WriteExisting(path_ + "/cgroup.procs", absl::StrCat(pid));
}

absl::Status Cgroup::Remove() const {
  if (rmdir(path_.c_str()) == 0) return absl::OkStatus();
  if (errno == ENOENT) return CheckMounted();
  ASSIGN_OR_RETURN(const std::vector<std::string> children, ListSubdirectories(path_));
  for (const std::string& child : children) RETURN_IF_ERROR(Child(child).Remove());
  if (rmdir(path_.c_str()) == 0 || errno == ENOENT) return absl::OkStatus();
  return ErrnoError(absl::StrCat("rmdir ", path_));
}

absl::StatusOr<bool> Cgroup::Populated() const {
  const absl::StatusOr<std::string> events = ReadFile(path_ + "/cgroup.events");
  if (!events.ok()) {
    if (Exists(path_) || errno != ENOENT) return events.status();
    RETURN_IF_ERROR(CheckMounted());
    return false;
  }
  if (absl::StrContains(*events, "populated 0")) return false;
  if (absl::StrContains(*events, "populated 1")) return true;
  return absl::DataLossError(absl::StrCat(path_, "/cgroup.events has no 'populated' line"));
}

absl::StatusOr<std::vector<pid_t>> Cgroup::Pids() const {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path_ + "/cgroup.procs"));
  std::vector<pid_t> pids = ParsePids(text);
  ASSIGN_OR_RETURN(const std::vector<std::string> children, ListSubdirectories(path_));
  for (const std::string& child : children) {
    // A child may vanish meanwhile, and a threaded one has its processes listed by its parent.
    const absl::StatusOr<std::vector<pid_t>> more = Child(child).Pids();
    if (more.ok()) pids.insert(pids.end(), more->begin(), more->end());
  }
  std::sort(pids.begin(), pids.end());
  pids.erase(std::unique(pids.begin(), pids.end()), pids.end());
  return pids;
}

int Cgroup::Signal(const std::vector<pid_t>& pids, const std::vector<int>& signals) const {
  int reached = 0;
  for (auto next = pids.begin(); next != pids.end();) {
    // Open first and list afterwards: a process that is still alive to be signalled has had its pid
    // all along, so the listing was about that very process.
    std::vector<std::pair<pid_t, Fd>> opened;
    Fd room_for_the_listing = Open("/", O_PATH).value_or(Fd());
    for (; next != pids.end() && opened.size() < kPidfdsAtOnce; ++next) {
      absl::StatusOr<Fd> pidfd = OpenPidfd(*next);
      if (absl::IsResourceExhausted(pidfd.status()) && !opened.empty()) break;
      if (pidfd.ok()) opened.emplace_back(*next, *std::move(pidfd));
    }
    room_for_the_listing.Close();
    const std::vector<pid_t> members = Pids().value_or(std::vector<pid_t>());
    for (const auto& [pid, pidfd] : opened) {
      if (!std::binary_search(members.begin(), members.end(), pid)) continue;
      bool sent = false;
      for (const int signal : signals) sent |= SendSignal(pidfd, signal);
      if (sent) ++reached;
    }
  }
  return reached;
}

absl::Status Cgroup::Kill() const {
  absl::Status status = WriteExisting(path_ + "/cgroup.kill", "1");
  if (!absl::IsNotFound(status)) return status;
  if (!Exists(path_)) return CheckMounted();
  // Linux before 5.14 has no cgroup.kill. Frozen processes cannot fork, but can be killed.
  Freeze();
  const absl::StatusOr<std::vector<pid_t>> pids = Pids();
  if (pids.ok()) Signal(*pids, {SIGKILL});
  Thaw();
  return pids.status();
}

absl::Status Cgroup::KillAndWait(absl::Duration timeout) const {
  const BootTime deadline = BootNow() + timeout;
  while (true) {
    const absl::StatusOr<Fd> events = OpenEvents();
    if (events.ok())
      ReadAll(events->get()).IgnoreError();  // Until it is read, it polls as changed.
    RETURN_IF_ERROR(Kill());
    ASSIGN_OR_RETURN(const bool populated, Populated());
    if (!populated) return absl::OkStatus();
    RETURN_IF_ERROR(events.status());
    const absl::Duration left = deadline - BootNow();
    if (left <= absl::ZeroDuration()) {
      return absl::DeadlineExceededError(absl::StrCat(path_, " still has processes after SIGKILL"));
    }
    pollfd change{.fd = events->get(), .events = POLLPRI};
    poll(&change, 1, static_cast<int>(absl::ToInt64Milliseconds(left)) + 1);
  }
}

void Cgroup::Freeze() const {
  if (!WriteExisting(path_ + "/cgroup.freeze", "1").ok()) return;
  // The kernel spaces notifications of cgroup.events 10 ms apart, so reading it is much quicker.
  const BootTime deadline = BootNow() + kFreezeTimeout;
  for (absl::Duration pause = absl::Microseconds(20); BootNow() < deadline; pause *= 2) {
    const absl::StatusOr<std::string> events = ReadFile(path_ + "/cgroup.events");
    if (!events.ok() || absl::StrContains(*events, "frozen 1")) return;
    absl::SleepFor(pause);
  }
}

void Cgroup::Thaw() const { WriteExisting(path_ + "/cgroup.freeze", "0").IgnoreError(); }

absl::StatusOr<Fd> Cgroup::OpenEvents() const { return Open(path_ + "/cgroup.events", O_RDONLY); }

absl::Status Cgroup::CheckMounted() const {
  struct statfs info {};
  std::string nearest = path_;
  while (statfs(nearest.c_str(), &info) != 0) {
    if (errno != ENOENT || nearest == DirectoryOf(nearest)) {
      return ErrnoError(absl::StrCat("statfs ", nearest));
    }
    nearest = DirectoryOf(nearest);
  }
  if (info.f_type == CGROUP2_SUPER_MAGIC) return absl::OkStatus();
  return Refused(path_, " is not in a cgroup v2 file system");
}

}  // namespace allstop
