#include "cli/ssh/far_side.h"

#include <unistd.h>

#include <string>

#include "cli/output/terminal.h"
#include "cli/ssh/agent_part.h"
#include "cli/ssh/remote_command.h"
#include "cli/ssh/standalone_part.h"
#include "common/base/printable.h"
#include "common/model/names.h"
#include "common/os/files.h"
#include "common/os/system.h"
#include "common/part/far_side.h"
#include "common/part/job_socket.h"

namespace allstop::cli {
namespace {

// For the node's own part to start or to finish. After that a standalone part will do.
constexpr absl::Duration kOpeningPatience = absl::Seconds(5);

absl::Status OpenPart(const wire::FarRequest& request, wire::FarAnswer& answer) {
  const absl::StatusOr<AgentPart> part =
      FindAgentPart(request.origin(), BootNow() + kOpeningPatience);
  if (absl::IsCancelled(part.status())) return part.status();
  if (part.ok()) {
    answer.set_runtime_directory(part->runtime_directory);
    answer.set_node(part->node);
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(*answer.mutable_runtime_directory(),
                   OpenStandalonePart(request.origin(), request.open().key()));
  return absl::OkStatus();
}

absl::Status Answer(const wire::FarRequest& request, wire::FarAnswer& answer) {
  RETURN_IF_ERROR(CheckJobId(request.origin().job_id()));
  if (request.has_open()) return OpenPart(request, answer);
  if (request.has_order()) return OrderStandalonePart(request, answer);
  if (request.has_signal()) {
    // A part that has ended has nobody left to signal.
    const std::string& directory = request.runtime_directory();
    if (Exists(directory)) *answer.mutable_signalled() = NotifyPart(directory, request.signal());
    return absl::OkStatus();
  }
  return Refused("its allstop does not know that request");
}

}  // namespace

int RunFarSide(absl::string_view word) {
  wire::FarRequest request;
  if (!FromWord(word, request)) {
    Note(kFarSideWord, " is run by a job's ssh, not by hand");
    return kSshFailure;
  }
  if (request.has_run()) {
    Note("the command was not run on ", HostName(), ": ", RunRemoteCommand(request).message());
    return kSshFailure;
  }
  wire::FarAnswer answer;
  const absl::Status status = Answer(request, answer);
  answer.set_code(static_cast<int>(status.code()));
  answer.set_error(Printable(status.message()));
  return WriteAll(STDOUT_FILENO, AnswerLine(answer)).ok() ? 0 : kSshFailure;
}

}  // namespace allstop::cli
