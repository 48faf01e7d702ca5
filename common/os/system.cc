#include "common/os/system.h"

#include <sys/random.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <ctime>

#include <cstring>
#include <utility>
#include "absl/strings/escaping.h"
#include "common/base/status.h"
#include "common/os/files.h"

namespace allstop {
namespace {

timespec ReadClock(clockid_t clock) {
  timespec time{};
  ALLSTOP_CHECK(clock_gettime(clock, &time) == 0);
  return time;
}

}  // namespace

BootTime BootNow() { return absl::DurationFromTimespec(ReadClock(CLOCK_BOOTTIME)); }

Instant Now() { return {BootNow(), absl::TimeFromTimespec(ReadClock(CLOCK_REALTIME))}; }

BootTime TimeOfTicks(uint64_t ticks) { return absl::Seconds(ticks) / sysconf(_SC_CLK_TCK); }

std::string RandomHex(int bytes) {
  std::string random(bytes, '\0');
  ALLSTOP_CHECK(TEMP_FAILURE_RETRY(getrandom(random.data(), random.size(), 0)) == bytes);
  return absl::BytesToHexString(random);
}

std::string HostName() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "localhost";
}

std::string GetEnv(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool IsIgnored(int signal) {
  struct sigaction current {};
  return sigaction(signal, nullptr, &current) == 0 && current.sa_handler == SIG_IGN;
}

void HideEnvironment() {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    char* copy = strdup(*entry);
    if (copy != nullptr) explicit_bzero(std::exchange(*entry, copy), strlen(copy));
  }
}

std::string SiblingProgram(const std::string& name) {
  // After an upgrade the link ends in " (deleted)", which leaves the directory as it was.
  std::array<char, PATH_MAX> self{};
  if (readlink("/proc/self/exe", self.data(), self.size() - 1) <= 0) return name;
  return absl::StrCat(DirectoryOf(self.data()), "/", name);
}

void RaiseDescriptorLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::max<rlim_t>(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, 1 << 16));
  setrlimit(RLIMIT_NOFILE, &limit);
}

size_t DescriptorLimit() {
  rlimit limit{};
  ALLSTOP_CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
  return limit.rlim_cur;
}

}  // namespace allstop
