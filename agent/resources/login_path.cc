#include <unistd.h>

#include <string>
#include <vector>

#include "absl/time/clock.h"
#include "agent/resources/modes.h"
#include "common/base/time.h"
#include "common/os/files.h"
#include "common/os/system.h"
#include "common/part/files.h"
#include "common/part/job_socket.h"

namespace allstop::resources {

int PrintLoginPath() {
  const std::vector<std::string> parts = OwnRuntimeDirectories();
  if (parts.empty()) return 1;
  // A profile may have brought programs that the job's first PATH did not have.
  wire::Attachment attachment;
  for (const std::string& program : ShimsFor(OwnEnvironment())) attachment.add_shims(program);
  const absl::StatusOr<wire::JobSocketResponse> answer = AskKeeper(parts[0], attachment);
  if (!answer.ok() || answer->shim_path().empty()) return 1;
  const BootTime give_up = BootNow() + absl::Seconds(5);
  for (const std::string& program : attachment.shims()) {
    // The keeper makes a new shim off its main loop.
    while (!Exists(ShimDirectory(parts[0]) + "/" + program) && BootNow() < give_up) {
      absl::SleepFor(absl::Milliseconds(1));
    }
  }
  if (GetEnv("PATH").starts_with(answer->shim_path() + ":")) return 1;
  return WriteAll(STDOUT_FILENO, answer->shim_path() + ":" + GetEnv("PATH")).ok() ? 0 : 1;
}

}  // namespace allstop::resources
