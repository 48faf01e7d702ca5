// Handles to processes, and what /proc says about them.
#pragma once

#include <sys/types.h>

#include <compare>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/os/fd.h"

namespace allstop {

// Stays tied to one process even if its pid is used again. Readable once the process has exited.
absl::StatusOr<Fd> OpenPidfd(pid_t pid);

// False if the process is gone or may not be signalled.
bool SendSignal(const Fd& pidfd, int signal);

bool HasExited(const Fd& pidfd);

// For helper programs. Whatever they have handed to init is not found.
void KillWithDescendants(const Fd& pidfd, pid_t pid);

// A status from waitpid as a shell reports it.
int ShellExitCode(int wait_status);

// How any process has ended, as waitpid has told its parent. Unset until it has been reaped, and
// before Linux 6.15.
std::optional<int> WaitStatusOf(const Fd& pidfd);

// Ends this process as another has ended, given that one's status from waitpid.
[[noreturn]] void EndLike(int wait_status);

// Closes this process's other descriptors and leaves its directory, so that it keeps nothing busy.
void LetGoOfAllBut(const std::vector<int>& kept);

// A set of signals, as /proc gives it.
using SignalMask = uint64_t;
inline SignalMask MaskOf(int signal) { return SignalMask{1} << (signal - 1); }

struct ProcessStat {
  std::string name;
  char state = '?';
  pid_t parent = 0;
  uint64_t start_ticks = 0;
  int64_t resident_bytes = 0;
  pid_t session = 0;
  // Of a process that has exited, as waitpid would give it.
  int wait_status = 0;
  // It has begun to exit, but may not have released anything yet.
  bool exiting = false;
  // It still runs its parent's program, and so has even the descriptors that close on exec.
  bool forked_without_exec = false;
  uint64_t thread_count = 0;
  uint64_t cpu_ticks = 0;
  // These have only the signals up to 31, and `blocked` is that of the first thread.
  SignalMask blocked = 0;
  SignalMask ignored = 0;
  SignalMask caught = 0;
};

// For the text of /proc/PID/stat.
std::optional<ProcessStat> ParseProcessStat(const std::string& text);

// None of these takes the process's memory lock, so a stuck process cannot make them hang.
std::optional<ProcessStat> ReadProcessStat(pid_t pid);
std::string WaitChannel(pid_t pid);
std::vector<pid_t> ChildrenOf(pid_t pid);

// One of the process's threads that has not exited. A process without one holds nothing, even if a
// debugger keeps it from being reaped, or keeps it waiting for the rest of its PID namespace. One
// whose first thread has exited is shown as a zombie too.
std::optional<pid_t> LiveThread(pid_t pid);

// For files of /proc, such as "cmdline", that are empty once the first thread has exited.
std::string ReadOfLiveThread(pid_t pid, const char* name);

// Names one process for as long as the machine is up.
struct ProcessId {
  pid_t pid = 0;
  uint64_t start_ticks = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr): it takes the comparison with 0 for a pointer.
  friend auto operator<=>(const ProcessId&, const ProcessId&) = default;
};

std::optional<ProcessId> IdOf(pid_t pid);

// Invalid if that very process no longer exists.
Fd OpenProcess(const ProcessId& id);

// Whether that very process has a live thread.
bool IsAlive(const ProcessId& id);

// Whether no process has the pid any more. Unlike a read of /proc, it waits for no exec.
bool IsPidFree(const ProcessId& id);

// Calls `visit` for each descendant of `root`, parents first, and goes on below those for which it
// returns true. A process that has taken over a descendant's pid is never visited. The children of
// a process are listed before it is visited, so below a subreaper `visit` may kill it. Processes
// that fork or die meanwhile can make it miss others.
void VisitDescendants(
    const ProcessId& root,
    const std::function<bool(const ProcessId&, const ProcessStat&, const Fd& pidfd)>& visit);

// Those of the processes that still exist, and all below them.
std::set<ProcessId> WithDescendants(const std::set<ProcessId>& roots);

// Names a process's namespace of one kind, such as "cgroup" or "pid". A name is used again only
// once no process has it. Empty if it cannot be read. Pid 0 is this process.
std::string NamespaceOf(pid_t pid, absl::string_view kind);

bool IsOwnMountNamespace(uint64_t inode);

// The numbers in a list of pids.
std::vector<pid_t> ParsePids(absl::string_view text);

}  // namespace allstop
