#include "common/os/stall_watch.h"

#include <fcntl.h>
#include <sys/syscall.h>

#include <atomic>
#include <cerrno>
#include <mutex>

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

struct Watched {
  std::mutex mutex;
  // Null once the watch has ended.
  EventLoop* loop = nullptr;
  std::atomic<bool> has_turned = false;
};

void Watch(const std::string& path, const std::shared_ptr<Watched>& watched) {
  for (int looks = 0;; absl::SleepFor(kBetweenLooks)) {
    const std::optional<int> call = BlockingCall();
    if (watched->has_turned.exchange(false)) looks = 0;
    looks = call ? looks + 1 : 0;
    {
      const std::scoped_lock lock(watched->mutex);
      if (watched->loop == nullptr) return;
      if (looks == 1) watched->loop->Post([watched] { watched->has_turned = true; });
    }
    if (looks != kLooksInAStall) continue;
    const Fd file = Open(path, O_WRONLY | O_APPEND | O_CREAT).value_or(Fd());
    WriteAll(file.get(), absl::StrCat(program_invocation_short_name, " blocks in system call ",
                                      *call, " at ", WaitChannel(getpid()), "\n"))
        .IgnoreError();
  }
}

}  // namespace

Subscription WatchForStalls(EventLoop& loop) {
  const std::string path = GetEnv("ALLSTOP_STALL_REPORTS");
  const auto watched = std::make_shared<Watched>();
  watched->loop = &loop;
  if (path.empty() || !StartThread([path, watched] { Watch(path, watched); })) return {};
  return Subscription([watched] {
    const std::scoped_lock lock(watched->mutex);
    watched->loop = nullptr;
  });
}

}  // namespace allstop
