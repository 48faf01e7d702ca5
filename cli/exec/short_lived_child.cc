#include "cli/exec/short_lived_child.h"

#include <sys/wait.h>
#include <unistd.h>

#include <string>

#include "common/os/files.h"

namespace allstop::cli {

absl::Status InShortLivedChild(const std::function<absl::Status()>& start) {
  ASSIGN_OR_RETURN(const Fd error, MemoryFile(""));
  const pid_t child = fork();
  if (child < 0) return ErrnoError("fork");
  if (child == 0) _exit(WriteAll(error.get(), start().message()).ok() ? 0 : 1);
  // Under an ignored SIGCHLD this fails, but likewise only once the child has exited.
  TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));
  lseek(error.get(), 0, SEEK_SET);
  ASSIGN_OR_RETURN(const std::string message, ReadAll(error.get()));
  return message.empty() ? absl::OkStatus() : Refused(message);
}

}  // namespace allstop::cli
