#include "cli/client/own_jobs.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "common/os/packet_socket.h"
#include "common/os/system.h"
#include "common/part/files.h"

namespace allstop::cli {
namespace {

// It covers an account's wait for its turn, and peers that do not answer.
constexpr absl::Duration kAgentPatience = absl::Seconds(60);

template <typename Response>
absl::StatusOr<Response> Ask(const wire::OwnJobsRequest& own_jobs) {
  const absl::StatusOr<Fd> agent = ConnectForPackets(AgentSocketPath());
  wire::ExecRequest request;
  *request.mutable_own_jobs() = own_jobs;
  if (agent.ok() && !SendPacket(*agent, request))
    return Refused("the request is too large for the agent's socket");
  std::string bytes;
  for (wire::ExecResponse piece;;) {
    if (!agent.ok() || AwaitPacket(*agent, piece, kAgentPatience) != Received::kMessage) {
      return absl::UnavailableError("this node's agent does not answer");
    }
    if (!piece.error().empty()) return StatusFrom(piece.code(), piece.error(), piece.reason());
    if (!piece.delay().empty()) continue;
    bytes += piece.piece();
    if (!piece.more_pieces()) break;
  }
  Response response;
  if (!response.ParseFromString(bytes)) return Refused("the agent's answer cannot be read");
  return response;
}

google::protobuf::Duration WaitFor(const JobSource::Patience& patience) {
  return ToProto(std::clamp(patience.deadline - BootNow(), absl::ZeroDuration(), patience.slice));
}

}  // namespace

std::string AgentSocketPath() {
  const std::string given = GetEnv("ALLSTOP_AGENT_SOCKET");
  return given.empty() ? kUsualAgentSocket : given;
}

bool OwnJobs::HasAgent() { return ConnectForPackets(AgentSocketPath()).ok(); }

absl::StatusOr<v1::CancelJobsResponse> OwnJobs::Cancel(const v1::CancelJobsRequest& request,
                                                       Patience patience) {
  wire::OwnJobsRequest own;
  *own.mutable_cancel() = request;
  *own.mutable_cancel()->mutable_timeout() = WaitFor(patience);
  return Ask<v1::CancelJobsResponse>(own);
}

absl::StatusOr<v1::GetJobResponse> OwnJobs::Get(const std::string& id) {
  ASSIGN_OR_RETURN(const v1::WaitJobsResponse now, Wait(id, {}));
  v1::GetJobResponse response;
  *response.mutable_job() = now.jobs(0);
  response.set_relay_node(now.relay_node());
  return response;
}

absl::StatusOr<v1::WaitJobsResponse> OwnJobs::Wait(const std::string& id, Patience patience) {
  wire::OwnJobsRequest own;
  own.mutable_wait()->add_job_ids(id);
  *own.mutable_wait()->mutable_timeout() = WaitFor(patience);
  ASSIGN_OR_RETURN(auto response, Ask<v1::WaitJobsResponse>(own));
  if (response.jobs().empty()) return absl::UnavailableError("the agent no longer knows the job");
  return response;
}

absl::StatusOr<v1::ListJobsResponse> OwnJobs::List(const v1::ListJobsRequest& request,
                                                   absl::Duration /*timeout*/) {
  wire::OwnJobsRequest own;
  *own.mutable_list() = request;
  v1::ListJobsResponse all;
  do {
    ASSIGN_OR_RETURN(const auto page, Ask<v1::ListJobsResponse>(own));
    all.mutable_jobs()->MergeFrom(page.jobs());
    own.mutable_list()->set_page_token(page.next_page_token());
  } while (!own.list().page_token().empty());
  return all;
}

void OwnJobs::Unabridge(Repeated<v1::Job>& jobs, BootTime deadline) {
  for (v1::Job& job : jobs) {
    if (!job.abridged() || BootNow() >= deadline) continue;
    const absl::StatusOr<v1::GetJobResponse> whole = Get(job.id());
    if (whole.ok() && whole->job().state() == job.state()) job = whole->job();
  }
}

absl::Status OwnJobs::Sleep(absl::Duration duration) {
  absl::SleepFor(duration);
  return absl::OkStatus();
}

}  // namespace allstop::cli
