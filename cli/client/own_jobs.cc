#include "cli/client/own_jobs.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "common/base/find.h"
#include "common/model/job_selector.h"
#include "common/os/files.h"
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
  if (!agent.ok()) {
    return absl::UnavailableError(
        absl::StrCat("no agent answers (", agent.status().message(),
                     "), and without one it takes a config file; see `allstop login`"));
  }
  wire::ExecRequest request;
  *request.mutable_own_jobs() = own_jobs;
  if (!SendPacket(*agent, request))
    return Refused("the request is too large for the agent's socket");
  std::string bytes;
  for (wire::ExecResponse piece;;) {
    if (AwaitPacket(*agent, piece, kAgentPatience) != Received::kMessage) {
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

absl::StatusOr<v1::ListJobsResponse> ListWithParts(const v1::ListJobsRequest& request) {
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

// It goes by the jobs, and not by this node's parts, since a job may be gone here and not
// elsewhere.
absl::Status ReplaceFilterByIds(v1::CancelJobsRequest& request, Repeated<std::string>& unsearched) {
  v1::ListJobsRequest list;
  *list.mutable_filter() = request.filter();
  *list.mutable_label_selector() = request.label_selector();
  ASSIGN_OR_RETURN(const JobSelector selector, JobSelector::Make(list, Now().wall));
  ASSIGN_OR_RETURN(const v1::ListJobsResponse listed, ListWithParts(list));
  request.clear_filter();
  request.clear_label_selector();
  for (const v1::Job& job : listed.jobs()) {
    const auto ties = [&](const v1::Part& part) {
      return selector.nodes().contains(part.node()) && TiesJobToNode(job, part);
    };
    if (IsFinal(job.state())) continue;
    if (selector.nodes().empty() || std::ranges::any_of(job.parts(), ties)) {
      request.add_job_ids(job.id());
      continue;
    }
    for (const v1::Part& part : job.parts()) {
      if (selector.nodes().contains(part.node()) && IsLeftOnNode(job, part))
        AddOnce(unsearched, part.node());
    }
  }
  return absl::OkStatus();
}

google::protobuf::Duration WaitFor(const JobSource::Patience& patience) {
  return ToProto(std::clamp(patience.deadline - BootNow(), absl::ZeroDuration(), patience.slice));
}

}  // namespace

std::string AgentSocketPath() {
  const std::string given = GetEnv("ALLSTOP_AGENT_SOCKET");
  return given.empty() ? kUsualAgentSocket : given;
}

bool OwnJobs::HasAgent() {
  return AgentSocketPath() != kUsualAgentSocket || Exists(kUsualAgentSocket);
}

absl::StatusOr<v1::CancelJobsResponse> OwnJobs::Cancel(const v1::CancelJobsRequest& request,
                                                       Patience patience) {
  wire::OwnJobsRequest own;
  *own.mutable_cancel() = request;
  *own.mutable_cancel()->mutable_timeout() = WaitFor(patience);
  if (!request.job_ids().empty()) return Ask<v1::CancelJobsResponse>(own);
  Repeated<std::string> unsearched;
  RETURN_IF_ERROR(ReplaceFilterByIds(*own.mutable_cancel(), unsearched));
  wire::OwnJobsRequest search;
  search.mutable_cancel();
  ASSIGN_OR_RETURN(auto response, Ask<v1::CancelJobsResponse>(search));
  for (const std::string& node : response.unsearched_nodes()) AddOnce(unsearched, node);
  if (!own.cancel().job_ids().empty()) {
    ASSIGN_OR_RETURN(response, Ask<v1::CancelJobsResponse>(own));
  }
  *response.mutable_unsearched_nodes() = unsearched;
  return response;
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
  ASSIGN_OR_RETURN(v1::ListJobsResponse all, ListWithParts(request));
  for (v1::Job& job : *all.mutable_jobs()) job.clear_parts();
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
