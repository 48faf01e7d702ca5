#include "cli/client/job_client.h"

#include <set>

#include "absl/strings/str_join.h"
#include "cli/output/terminal.h"
#include "common/model/host_range.h"
#include "common/model/outcome.h"
#include "common/model/requests.h"
#include "common/os/system.h"

namespace allstop::cli {
namespace {

constexpr absl::Duration kConnectTimeout = absl::Seconds(3);
// Beyond the wait that a call asks for. It covers a head whose disk hangs, and an agent's search.
constexpr absl::Duration kAnswerTime = absl::Seconds(6);
constexpr absl::Duration kLastChance = absl::Seconds(1);
constexpr absl::Duration kAskAgain = absl::Milliseconds(250);
// An agent needs this long to tell a silent peer from a slow one.
constexpr absl::Duration kAgentSlice = absl::Seconds(3);

absl::Duration TimeLeft(const JobClient::Patience& patience) {
  return std::max(patience.deadline - BootNow(), absl::ZeroDuration());
}

// Half of what is left, so that there is time to try elsewhere.
absl::Duration ConnectTime(const JobClient::Patience& patience) {
  return std::clamp(TimeLeft(patience) / 2, kLastChance, kConnectTimeout);
}

// Sets the request's timeout, where it has one, and returns the time limit for its call.
template <typename Request>
absl::Duration SetWait(Request& request, const JobClient::Patience& patience) {
  const absl::Duration left = TimeLeft(patience);
  const absl::Duration wait = std::min(patience.slice, left);
  if constexpr (requires { request.mutable_timeout(); }) *request.mutable_timeout() = ToProto(wait);
  return std::min(wait + kAnswerTime, left + kLastChance);
}

// A mistyped name selects nothing, which must not read as "all gone".
void AddUnknownNames(const v1::JobFilter& filter, const FoundAgents& agents,
                     Repeated<std::string>& unsearched) {
  for (std::string& name : ExpandHosts(filter.nodes()).value_or(std::vector<std::string>())) {
    if (!agents.nodes.contains(name)) unsearched.Add(std::move(name));
  }
  const auto is_in_set = [&](const auto& node) {
    return node.second.node_set == filter.node_set();
  };
  if (!filter.node_set().empty() && std::ranges::none_of(agents.nodes, is_in_set)) {
    unsearched.Add("the set " + filter.node_set());
  }
}

}  // namespace

template <typename Response, typename Request>
absl::StatusOr<Response> JobClient::AskHead(Request request, Patience patience) {
  const BootTime start = BootNow();
  if (start < head_retry_at_) return head_failure_;
  session_.set_connect_timeout(ConnectTime(patience));
  session_.SkipElections();
  const absl::Duration limit = SetWait(request, patience);
  absl::StatusOr<Response> response = session_.Call<Response>(request, limit);
  if (rpc::IsUnreachable(response.status())) {
    head_failure_ = response.status();
    // A head that refuses is cheap to ask again. One that hangs must not take up most of the time.
    head_retry_at_ = BootNow() + 2 * (BootNow() - start);
  }
  return response;
}

bool JobClient::expects_a_leader() const { return ReasonOf(head_failure_) == reason::kNotLeading; }

template <typename Attempt>
auto JobClient::OutlastElection(Patience patience, Attempt attempt) -> decltype(attempt()) {
  const BootTime give_up = std::min(patience.deadline, BootNow() + Session::kElectionPatience);
  while (true) {
    auto result = attempt();
    if (!rpc::IsUnreachable(result.status()) || !expects_a_leader() || BootNow() >= give_up) {
      return result;
    }
    RETURN_IF_ERROR(session_.Sleep(kAskAgain));
  }
}

template <typename Response, typename Request>
absl::StatusOr<JobClient::Answers<Response>> JobClient::AskAgents(Request request,
                                                                  Patience patience) {
  if (!agents_) {
    ASSIGN_OR_RETURN(agents_, FindAgents(session_, given_agents_, ConnectTime(patience)));
  }
  const FoundAgents agents = *agents_;
  if (patience.slice > absl::ZeroDuration()) patience.slice = kAgentSlice;
  const absl::Duration limit = SetWait(request, patience);

  std::map<std::string, absl::StatusOr<Response>> results;
  std::vector<std::unique_ptr<rpc::ClientCall>> calls;
  calls.reserve(agents.addresses.size());
  for (const std::string& address : agents.addresses) {
    calls.push_back(session_.AgentChannel(address).template Unary<Response>(
        request, limit,
        [&](const absl::StatusOr<Response>& result) { results.emplace(address, result); }));
  }
  RETURN_IF_ERROR(session_.RunUntil([&] { return results.size() == calls.size(); }));

  Answers<Response> answers{.unheard = agents.unheard};
  bool heard = false;
  for (const auto& [address, result] : results) {
    const absl::Status& status = result.status();
    session_.OnAgentResult(address, status);
    if (!status.ok() && !absl::IsNotFound(status) && !IsPassing(status)) return status;
    if (result.ok()) answers.responses.push_back(*result);
    if (IsPassing(status)) answers.unheard.push_back(address);
    if (rpc::IsUnreachable(status)) continue;
    heard = true;
    if (!status.ok() && !IsSearchIncomplete(answers.otherwise)) answers.otherwise = status;
  }
  if (!heard || !answers.unheard.empty()) agents_.reset();
  if (!heard) {
    head_retry_at_ = {};
    return absl::UnavailableError(absl::StrCat(
        head_failure_.message(),
        answers.unheard.empty() ? "; no agent's address is known either, so give one with --agent"
                                : "; nor does any agent that knows its node set"));
  }
  if (!std::exchange(announced_, true)) Note(head_failure_.message(), "; asking the agents");
  if (!answers.unheard.empty() && !IsSearchIncomplete(answers.otherwise)) {
    answers.otherwise = SearchIncomplete(
        absl::StrCat("the job was not found, but ", absl::StrJoin(answers.unheard, ", "),
                     " could not be asked; give more agents with --agent"));
  }
  return answers;
}

absl::StatusOr<v1::CancelJobsResponse> JobClient::Cancel(const v1::CancelJobsRequest& request,
                                                         Patience patience) {
  return OutlastElection(patience, [&] { return CancelOnce(request, patience); });
}

absl::StatusOr<v1::CancelJobsResponse> JobClient::CancelOnce(const v1::CancelJobsRequest& request,
                                                             Patience patience) {
  v1::CancelJobsResponse all;
  auto response = AskHead<v1::CancelJobsResponse>(request, patience);
  if (absl::IsNotFound(response.status()) && !request.job_ids().empty()) {
    *all.mutable_not_found_job_ids() = request.job_ids();
    return all;
  }
  if (!rpc::IsUnreachable(response.status())) return response;

  ASSIGN_OR_RETURN(const auto answers, AskAgents<v1::CancelJobsResponse>(request, patience));
  if (answers.responses.empty() && IsSearchIncomplete(answers.otherwise)) return answers.otherwise;
  std::set<std::string> missing(request.job_ids().begin(), request.job_ids().end());
  std::map<std::string, v1::Job> jobs;
  for (const v1::CancelJobsResponse& more : answers.responses) {
    all.MergeFrom(more);
    for (const v1::Job& job : more.jobs()) {
      missing.erase(job.id());
      if (!IsFinal(jobs[job.id()].state())) jobs[job.id()] = job;
    }
  }
  all.clear_jobs();
  for (auto& [id, job] : jobs) *all.add_jobs() = std::move(job);
  all.mutable_not_found_job_ids()->Assign(missing.begin(), missing.end());
  all.mutable_unsearched_nodes()->Add(answers.unheard.begin(), answers.unheard.end());
  if (!request.job_ids().empty() && missing.empty()) all.clear_unsearched_nodes();
  if (agents_) AddUnknownNames(request.filter(), *agents_, *all.mutable_unsearched_nodes());
  return all;
}

template <typename Response, typename Request>
absl::StatusOr<Response> JobClient::AskAboutOneJob(const Request& request, Patience patience) {
  return OutlastElection(patience, [&]() -> absl::StatusOr<Response> {
    absl::StatusOr<Response> response = AskHead<Response>(request, patience);
    if (!rpc::IsUnreachable(response.status())) return response;
    ASSIGN_OR_RETURN(const auto answers, AskAgents<Response>(request, patience));
    if (answers.responses.empty()) return answers.otherwise;
    return answers.responses[0];
  });
}

absl::StatusOr<v1::GetJobResponse> JobClient::Get(const std::string& id) {
  v1::GetJobRequest request;
  request.set_job_id(id);
  ASSIGN_OR_RETURN(auto response, AskAboutOneJob<v1::GetJobResponse>(request, {}));
  Remember(response.job());
  return response;
}

absl::StatusOr<v1::WaitJobsResponse> JobClient::Wait(const std::string& id, Patience patience) {
  v1::WaitJobsRequest request;
  request.add_job_ids(id);
  ASSIGN_OR_RETURN(auto response, AskAboutOneJob<v1::WaitJobsResponse>(request, patience));
  if (!response.jobs().empty() && IsFinal(response.jobs(0).state())) {
    Unabridge(*response.mutable_jobs(), patience.deadline);
  }
  return response;
}

void JobClient::Unabridge(Repeated<v1::Job>& jobs, BootTime deadline) {
  deadline = std::min(deadline, BootNow() + kAnswerTime);
  for (v1::Job& job : jobs) {
    if (!job.abridged()) continue;
    if (BootNow() >= deadline) return;
    v1::GetJobRequest request;
    request.set_job_id(job.id());
    const auto whole = AskAboutOneJob<v1::GetJobResponse>(request, {.deadline = deadline});
    if (!whole.ok()) return;
    // Another server may answer now, and know less.
    if (IsFinal(whole->job().state()) || !IsFinal(job.state())) job = whole->job();
  }
}

void JobClient::Remember(const v1::Job& job) const {
  if (job.parts().empty()) return;
  std::vector<std::string> addresses;
  for (const v1::Part& part : job.parts()) addresses.push_back(part.agent_address());
  session_.book().Remember({{job.node_set(), addresses}});
}

}  // namespace allstop::cli
