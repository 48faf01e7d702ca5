#include "cli/ssh/hang_ups.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <vector>

#include "absl/time/clock.h"
#include "common/os/files.h"
#include "common/os/system.h"
#include "common/part/job_socket.h"

namespace allstop::cli {
namespace {

void CopyOutput(int from, int to, const std::string& runtime_directory) {
  std::vector<char> buffer(64 << 10);
  bool discarding = false;
  for (ssize_t size = 0; (size = read(from, buffer.data(), buffer.size())) > 0;) {
    if (discarding || WriteAll(to, absl::string_view(buffer.data(), size)).ok()) continue;
    if (!IsEnding(runtime_directory, kOrderDelay)) return;
    discarding = true;
  }
}

}  // namespace

bool IsEnding(const std::string& runtime_directory, absl::Duration patience) {
  wire::JobSocketRequest request;
  request.mutable_remote_greeting();
  for (const BootTime give_up = BootNow() + patience;; absl::SleepFor(absl::Milliseconds(20))) {
    const auto answer = CallKeeper(runtime_directory, request, absl::ZeroDuration());
    if (answer.ok() && answer->ending()) return true;
    if (BootNow() >= give_up) return false;
  }
}

void ShieldOutput(int stream, const std::string& runtime_directory) {
  struct stat about {};
  std::array<int, 2> ends{};
  if (fstat(stream, &about) != 0 || (!S_ISFIFO(about.st_mode) && !S_ISSOCK(about.st_mode)) ||
      pipe2(ends.data(), O_CLOEXEC) != 0) {
    return;
  }
  const Fd from(ends[0]);
  Fd writer(ends[1]);
  const pid_t copier = fork();
  if (copier > 0) dup2(writer.get(), stream);
  if (copier != 0) return;

  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, nullptr);
  writer.Close();
  for (const int other : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (other != stream) close(other);
  }
  CopyOutput(from.get(), stream, runtime_directory);
  _exit(0);
}

}  // namespace allstop::cli
