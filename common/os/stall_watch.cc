#include "common/os/stall_watch.h"

#include <fcntl.h>
#include <sys/syscall.h>

#include <atomic>
#include <cerrno>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "common/os/background.h"
#include "common/os/files.h"
#include "common/os/process.h"
#include "common/os/system.h"

namespace allstop {
namespace {

// Looks are counted, not timed, so that a pause of the whole process is no stall.
constexpr absl::Duration kBetweenLooks = absl::Milliseconds(200);
constexpr int kLooksInAStall = 6;

// The system call in which the main thread sleeps, unless it runs or waits for events.
std::optional<int> BlockingCall() {
  const std::string call = ReadFile("/proc/self/syscall").value_or("");
  int number = -1;
  if (!absl::SimpleAtoi(call.substr(0, call.find(' ')), &number) || number < 0) return std::nullopt;
#ifdef SYS_epoll_wait
  if (number == SYS_epoll_wait) return std::nullopt;
#endif
  return number == SYS_epoll_pwait ? std::nullopt : std::optional(number);
}

void Watch(const std::string& path, const std::atomic<bool>& wanted) {
  for (int looks = 0; wanted; absl::SleepFor(kBetweenLooks)) {
    const std::optional<int> call = BlockingCall();
    looks = call ? looks + 1 : 0;
    if (looks != kLooksInAStall) continue;
    const Fd file = Open(path, O_WRONLY | O_APPEND | O_CREAT).value_or(Fd());
    WriteAll(file.get(), absl::StrCat(program_invocation_short_name, " blocks in system call ",
                                      *call, " at ", WaitChannel(getpid()), "\n"))
        .IgnoreError();
  }
}

}  // namespace

Subscription WatchForStalls() {
  const std::string path = GetEnv("ALLSTOP_STALL_REPORTS");
  const auto wanted = std::make_shared<std::atomic<bool>>(true);
  if (path.empty() || !StartThread([path, wanted] { Watch(path, *wanted); })) return {};
  return Subscription([wanted] { *wanted = false; });
}

}  // namespace allstop
