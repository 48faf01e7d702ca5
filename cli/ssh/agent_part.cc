#include "cli/ssh/agent_part.h"

#include "absl/time/clock.h"
#include "cli/client/own_jobs.h"
#include "common/os/packet_socket.h"
#include "common/os/system.h"
#include "common/part/far_side.h"
#include "common/part/job_socket.h"

namespace allstop::cli {
namespace {

constexpr absl::Duration kAskAgain = absl::Milliseconds(50);
constexpr absl::Duration kAgentsFirstWord = absl::Seconds(10);

// ABORTED means that it is worth asking again.
absl::StatusOr<AgentPart> AskAgent(const wire::JobOrigin& origin) {
  const absl::Status silent = absl::UnavailableError("no agent answers");
  const absl::StatusOr<Fd> agent = ConnectForPackets(AgentSocketPath());
  wire::ExecRequest request;
  *request.mutable_through_ssh() = origin;
  if (!agent.ok() || !SendPacket(*agent, request)) return silent;
  wire::ExecResponse response;
  do {
    if (AwaitPacket(*agent, response, FarLease(origin) + kAgentsFirstWord) != Received::kMessage) {
      return silent;
    }
  } while (!response.delay().empty());
  if (!response.error().empty() || response.code() != 0) {
    const auto code = static_cast<absl::StatusCode>(response.code());
    const bool telling = code == absl::StatusCode::kAborted || code == absl::StatusCode::kCancelled;
    return telling ? absl::Status(code, response.error()) : Refused(response.error());
  }

  wire::JobSocketRequest greeting;
  greeting.mutable_remote_greeting();
  const absl::StatusOr<wire::JobSocketResponse> keeper =
      CallKeeper(response.runtime_directory(), greeting, absl::ZeroDuration());
  if (absl::IsUnavailable(keeper.status()) || (keeper.ok() && keeper->ending())) {
    return absl::AbortedError("the job's part is ending, or has lost its keeper");
  }
  RETURN_IF_ERROR(keeper.status());
  return AgentPart{response.runtime_directory(), response.node()};
}

}  // namespace

absl::StatusOr<AgentPart> FindAgentPart(const wire::JobOrigin& origin, BootTime deadline) {
  if (origin.store_id().empty()) return Refused("the job has no head");
  for (;; absl::SleepFor(kAskAgain)) {
    absl::StatusOr<AgentPart> part = AskAgent(origin);
    if (!absl::IsAborted(part.status()) || BootNow() >= deadline) return part;
  }
}

}  // namespace allstop::cli
