#include "common/os/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <map>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/os/files.h"
#include "common/os/proc.h"

namespace allstop {
namespace {

// For kernels built without /proc/PID/task/TID/children.
std::vector<pid_t> ScanForChildren(pid_t parent) {
  std::vector<pid_t> children;
  for (const pid_t pid : ListPids().value_or(std::vector<pid_t>())) {
    const std::optional<ProcessStat> stat = ReadProcessStat(pid);
    if (stat && stat->parent == parent) children.push_back(pid);
  }
  return children;
}

std::vector<pid_t> ThreadsOf(pid_t pid) {
  return ListProc(pid, "task").value_or(std::vector<pid_t>());
}

// The first process of a PID namespace releases all that it holds, begins to ignore SIGCHLD, and
// then waits until the others have been reaped.
bool AwaitsItsNamespace(pid_t thread, const ProcessStat& stat) {
  if (!stat.exiting || stat.state != 'S') return false;
  const std::string waits_in = WaitChannel(thread);
  if (!waits_in.empty()) return waits_in == "zap_pid_ns_processes" || waits_in == "do_wait";
  // The kernel tells that only to those who may trace the process. Anyone may read its status,
  // where the line before NSpid ends with the process's id in its own namespace.
  return (stat.ignored & MaskOf(SIGCHLD)) != 0 &&
         absl::StrContains(ReadProc(thread, "status"), "\t1\nNSpid:");
}

}  // namespace

absl::StatusOr<Fd> OpenPidfd(pid_t pid) {
  Fd fd(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
  if (!fd.valid()) return ErrnoError(absl::StrCat("pidfd_open ", pid));
  return fd;
}

bool SendSignal(const Fd& pidfd, int signal) {
  return syscall(SYS_pidfd_send_signal, pidfd.get(), signal, nullptr, 0) == 0;
}

bool HasExited(const Fd& pidfd) {
  pollfd exited{.fd = pidfd.get(), .events = POLLIN};
  return !pidfd.valid() || poll(&exited, 1, 0) != 0;
}

void KillWithDescendants(const Fd& pidfd, pid_t pid) {
  if (!SendSignal(pidfd, SIGSTOP)) return;
  for (const pid_t child : ChildrenOf(pid)) {
    const absl::StatusOr<Fd> opened = OpenPidfd(child);
    const std::optional<ProcessStat> stat = ReadProcessStat(child);
    if (opened.ok() && stat && stat->parent == pid) KillWithDescendants(*opened, child);
  }
  SendSignal(pidfd, SIGKILL);
}

int ShellExitCode(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

void EndLike(int wait_status) {
  if (WIFSIGNALED(wait_status)) {
    prctl(PR_SET_DUMPABLE, 0);  // Its core would take the place of the other's.
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, WTERMSIG(wait_status));
    (void)signal(WTERMSIG(wait_status), SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &only, nullptr);
    (void)raise(WTERMSIG(wait_status));
  }
  _exit(ShellExitCode(wait_status));
}

void LetGoOfAllBut(const std::vector<int>& kept) {
  const Fd null(open("/dev/null", O_RDWR));
  for (const std::string& name :
       ListDirectory("/proc/self/fd").value_or(std::vector<std::string>())) {
    int fd = -1;
    if (!absl::SimpleAtoi(name, &fd) || fd == null.get()) continue;
    if (std::ranges::count(kept, fd) > 0) continue;
    fd <= STDERR_FILENO ? dup2(null.get(), fd) : close(fd);
  }
  if (chdir("/") != 0) return;
}

std::optional<ProcessStat> ReadProcessStat(pid_t pid) {
  return ParseProcessStat(ReadProc(pid, "stat"));
}

std::optional<ProcessStat> ParseProcessStat(const std::string& text) {
  // "PID (NAME) STATE PARENT ...", where NAME may itself hold spaces and parentheses.
  const size_t name_start = text.find('(');
  const size_t name_end = text.rfind(')');
  if (name_start == std::string::npos || name_end == std::string::npos) return std::nullopt;
  const std::vector<absl::string_view> fields =
      absl::StrSplit(absl::string_view(text).substr(name_end + 1), ' ', absl::SkipEmpty());
  constexpr size_t kStartTicks = 19;
  constexpr size_t kResidentPages = 21;
  constexpr size_t kWaitStatus = 49;
  ProcessStat stat{.name = text.substr(name_start + 1, name_end - name_start - 1)};
  if (fields.size() <= kResidentPages ||
      !absl::SimpleAtoi(fields[kResidentPages], &stat.resident_bytes) ||
      !absl::SimpleAtoi(fields[1], &stat.parent) ||
      !absl::SimpleAtoi(fields[kStartTicks], &stat.start_ticks)) {
    return std::nullopt;
  }
  if (!absl::SimpleAtoi(fields[3], &stat.session)) stat.session = 0;
  if (fields.size() <= kWaitStatus || !absl::SimpleAtoi(fields[kWaitStatus], &stat.wait_status)) {
    stat.wait_status = 0;
  }
  constexpr uint32_t kExitingFlag = 4;    // The kernel's PF_EXITING.
  constexpr uint32_t kForkedFlag = 0x40;  // Its PF_FORKNOEXEC.
  if (uint32_t flags = 0; absl::SimpleAtoi(fields[6], &flags)) {
    stat.exiting = (flags & kExitingFlag) != 0;
    stat.forked_without_exec = (flags & kForkedFlag) != 0;
  }
  // The fields go by their numbers in proc(5), where the state is the third.
  const auto field = [&](size_t number) {
    uint64_t value = 0;
    return number - 3 < fields.size() && absl::SimpleAtoi(fields[number - 3], &value) ? value : 0;
  };
  stat.cpu_ticks = field(14) + field(15);
  stat.thread_count = field(20);
  stat.blocked = field(32);
  stat.ignored = field(33);
  stat.caught = field(34);
  stat.state = fields[0][0];
  stat.resident_bytes *= sysconf(_SC_PAGESIZE);
  return stat;
}

std::string WaitChannel(pid_t pid) {
  std::string channel = ReadProc(pid, "wchan");
  return channel == "0" ? "" : channel;
}

std::vector<pid_t> ChildrenOf(pid_t pid) {
  static const bool kernel_lists_children = Exists("/proc/thread-self/children");
  if (!kernel_lists_children) return ScanForChildren(pid);
  std::vector<pid_t> children;
  for (const pid_t thread : ThreadsOf(pid)) {
    const std::vector<pid_t> more =
        ParsePids(ReadProc(pid, absl::StrCat("task/", thread, "/children")));
    children.insert(children.end(), more.begin(), more.end());
  }
  return children;
}

std::optional<pid_t> LiveThread(pid_t pid) {
  const auto is_running = [](pid_t thread) {
    const std::optional<ProcessStat> stat = ReadProcessStat(thread);
    return stat && stat->state != 'Z' && stat->state != 'X' && !AwaitsItsNamespace(thread, *stat);
  };
  if (is_running(pid)) return pid;
  // A thread may start another and exit, so only a list that has not changed proves anything.
  for (std::vector<pid_t> looked_at;;) {
    std::vector<pid_t> threads = ThreadsOf(pid);
    if (threads == looked_at) return std::nullopt;
    for (const pid_t thread : threads) {
      if (is_running(thread)) return thread;
    }
    looked_at = std::move(threads);
  }
}

std::optional<int> WaitStatusOf(const Fd& pidfd) {
  // The headers of Debian 12 lack struct pidfd_info, PIDFD_INFO_EXIT and PIDFD_GET_INFO.
  constexpr uint64_t kExit = 1U << 3U;
  struct Info {
    uint64_t mask = kExit;
    uint64_t cgroup_id = 0;
    std::array<uint32_t, 11> ids{};
    int32_t wait_status = 0;
  } info;
  const bool known = ioctl(pidfd.get(), _IOWR(0xFF, 11, Info), &info) == 0;
  return known && (info.mask & kExit) != 0 ? std::optional(info.wait_status) : std::nullopt;
}

std::string ReadOfLiveThread(pid_t pid, const char* name) {
  return ReadProc(pid, absl::StrCat("task/", LiveThread(pid).value_or(pid), "/", name));
}

std::optional<ProcessId> IdOf(pid_t pid) {
  const std::optional<ProcessStat> stat = ReadProcessStat(pid);
  if (!stat) return std::nullopt;
  return ProcessId{pid, stat->start_ticks};
}

Fd OpenProcess(const ProcessId& id) {
  Fd pidfd = OpenPidfd(id.pid).value_or(Fd());
  return pidfd.valid() && IdOf(id.pid) == id ? std::move(pidfd) : Fd();
}

bool IsAlive(const ProcessId& id) { return LiveThread(id.pid) && IdOf(id.pid) == id; }

bool IsPidFree(const ProcessId& id) { return kill(id.pid, 0) != 0 && errno == ESRCH; }

void VisitDescendants(
    const ProcessId& root,
    const std::function<bool(const ProcessId&, const ProcessStat&, const Fd& pidfd)>& visit) {
  std::vector<pid_t> waiting = ChildrenOf(root.pid);
  if (IdOf(root.pid) != root) return;
  std::map<pid_t, uint64_t> family = {{root.pid, root.start_ticks}};
  // The newest come first: a process that keeps changing its pid is caught before it moves on.
  while (!waiting.empty()) {
    const pid_t pid = waiting.back();
    waiting.pop_back();
    const absl::StatusOr<Fd> pidfd = OpenPidfd(pid);
    const std::optional<ProcessStat> stat = ReadProcessStat(pid);
    if (!pidfd.ok() || !stat || family.contains(pid)) continue;
    const auto parent = family.find(stat->parent);
    if (parent == family.end() || parent->second > stat->start_ticks) continue;
    const std::vector<pid_t> children = ChildrenOf(pid);
    // While it has not exited, all of the above was about this process. Once it has, its children
    // are someone else's, and their own parent vouches for them.
    if (!HasExited(*pidfd)) {
      if (!visit({pid, stat->start_ticks}, *stat, *pidfd)) continue;
      family[pid] = stat->start_ticks;
    }
    waiting.insert(waiting.end(), children.begin(), children.end());
  }
}

std::set<ProcessId> WithDescendants(const std::set<ProcessId>& roots) {
  std::set<ProcessId> all;
  for (const ProcessId& root : roots) {
    if (IdOf(root.pid) != root) continue;
    all.insert(root);
    VisitDescendants(root, [&](const ProcessId& id, const ProcessStat&, const Fd&) {
      return all.insert(id).second;
    });
  }
  return all;
}

std::string NamespaceOf(pid_t pid, absl::string_view kind) {
  if (pid != 0) return ReadProcLink(pid, absl::StrCat("ns/", kind));
  std::error_code ignored;
  return std::filesystem::read_symlink(absl::StrCat("/proc/self/ns/", kind), ignored);
}

bool IsOwnMountNamespace(uint64_t inode) {
  return NamespaceOf(0, "mnt") == absl::StrCat("mnt:[", inode, "]");
}

std::vector<pid_t> ParsePids(absl::string_view text) {
  std::vector<pid_t> pids;
  for (const absl::string_view word : absl::StrSplit(text, absl::ByAnyChar(" \n"))) {
    // A process in a PID namespace that cannot be seen from here is listed as 0.
    if (pid_t pid = 0; absl::SimpleAtoi(word, &pid) && pid > 0) pids.push_back(pid);
  }
  return pids;
}

}  // namespace allstop
