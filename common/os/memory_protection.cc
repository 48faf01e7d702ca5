#include "common/os/memory_protection.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>

#include "absl/strings/string_view.h"
#include "common/os/fd.h"

namespace allstop {
namespace {

std::atomic<bool> is_protected = false;

bool SetOomScore(absl::string_view score) {
  const Fd file(open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC));
  return write(file.get(), score.data(), score.size()) > 0;
}

}  // namespace

void ProtectFromMemoryPressure() {
  // At -1000, a process that leaked would take the whole machine down.
  is_protected = SetOomScore("-999");
  rlimit locked{};
  if (getrlimit(RLIMIT_MEMLOCK, &locked) == 0 && locked.rlim_cur == RLIM_INFINITY) {
    mlockall(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT);
  }
}

void DropMemoryProtection() {
  if (is_protected) SetOomScore("0");
}

}  // namespace allstop
