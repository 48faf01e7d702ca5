#include "agent/daemon/api/job_api.h"

#include "agent/daemon/api/set_survey.h"
#include "agent/daemon/core/views.h"
#include "allstop/v1/node_service.pb.h"
#include "common/model/abridge.h"
#include "common/model/cancel_request.h"
#include "common/model/names.h"
#include "common/model/outcome.h"
#include "common/model/requests.h"

namespace allstop::agent {
namespace {

// An agent sees only its own set, and of that only the peers that it knows and that answer.
absl::Status CheckKnowsItsSet(const State& state) {
  if (!state.roster->addresses().empty() || !state.roster->hubs().empty()) return absl::OkStatus();
  return SearchIncomplete(
      absl::StrCat("the agent of ", state.settings.node, " cannot search its node set, ",
                   state.roster->withheld() ? "which is large and has no hub"
                                            : "since no head has put it in one"));
}

absl::Status NotFound(const State& state, const v1::CancelJobsResponse& result) {
  RETURN_IF_ERROR(CheckKnowsItsSet(state));
  const auto& ids = result.not_found_job_ids();
  const auto& silent = result.unsearched_nodes();
  return NoSuchJobs({ids.begin(), ids.end()}, {silent.begin(), silent.end()});
}

// The job as the caller may see it.
v1::Job ShowJob(const rpc::Call& call, v1::Job job, bool summary) {
  const Identity& caller = call->caller();
  const bool entitled =
      caller.role == Role::kAdmin || (caller.role == Role::kUser && caller.name == job.owner());
  if (!entitled) HideHookOutput(job);
  if (summary) Summarize(job);
  return job;
}

Repeated<v1::Job> Fit(const rpc::Call& call, const Repeated<v1::Job>& jobs, bool summary) {
  Repeated<v1::Job> fitted;
  JobPacker packer(fitted, std::min(call->room(), kUsualAnswerBytes));
  for (const v1::Job& job : jobs) packer.Add(ShowJob(call, job, summary));
  return fitted;
}

absl::StatusOr<absl::Duration> TimeLimitOf(const rpc::Call& call) {
  return CheckTimeout(ToProto(absl::Hours(24 * 365)), call->time_left());
}

absl::Status Start(Driver& driver, Peers& peers, const rpc::Call& call, Relay::Request request,
                   Relay::Done done, CancelRetrier* retrier = nullptr) {
  ASSIGN_OR_RETURN(request.time_limit, TimeLimitOf(call));
  RETURN_IF_ERROR(call->Reserve(Relay::BytesFor(request, SizeOfSet(driver.state()))));
  request.reserve = [call](size_t bytes) { return call->Reserve(bytes); };
  request.refuse = [call](const absl::Status& status) { call->Finish(status); };
  auto relay = std::make_shared<Relay>(driver, peers, std::move(request), std::move(done));
  // This keeps the relay for as long as the call lasts, however that ends.
  call->OnEnded([relay, retrier] {
    if (retrier == nullptr || relay->heard_from_all()) return;
    for (const std::string& id : relay->job_ids()) retrier->Deliver(id);
  });
  return absl::OkStatus();
}

absl::Status HandleCancel(Driver& driver, Peers& peers, CancelRetrier& retrier,
                          const rpc::Call& call, const v1::CancelJobsRequest& request) {
  Relay::Request relayed{.label_selector = request.label_selector(),
                         .return_when_stalled = request.return_when_stalled()};
  ASSIGN_OR_RETURN(relayed.cancel,
                   CheckCancel(request, call->caller().name, driver.state().now.wall));
  ASSIGN_OR_RETURN(relayed.job_ids, CheckJobIds(request.job_ids()));
  ASSIGN_OR_RETURN(relayed.timeout, CheckTimeout(request.timeout(), call->time_left()));
  if (call->caller().role != Role::kAdmin) {
    relayed.owner = call->caller().name;
    RETURN_IF_ERROR(CheckOwnersAre(request.filter(), relayed.owner));
  }
  if (request.dry_run()) {
    relayed.cancel.reset();
    relayed.timeout = {};
  }
  if (request.has_filter()) relayed.filter = request.filter();
  const bool by_label = request.job_ids().empty();
  const auto answer = [&driver, call, by_label, dry_run = request.dry_run(),
                       summary = request.summary()](const v1::CancelJobsResponse& result) {
    const bool missing = !result.not_found_job_ids().empty();
    if (missing && result.jobs().empty()) {
      const absl::Status status = NotFound(driver.state(), result);
      const bool unkept = absl::IsNotFound(status) && !result.store_error().empty() && !dry_run;
      return call->Finish(unkept ? TombstonesNotStored(result.store_error()) : status);
    }
    const absl::Status search = CheckKnowsItsSet(driver.state());
    if ((by_label || missing) && !search.ok()) return call->Finish(search);
    v1::CancelJobsResponse response = result;
    *response.mutable_jobs() = Fit(call, result.jobs(), summary);
    // A search also finds a job whose end the head has not heard of, to make sure of that end.
    if (by_label && dry_run) {
      auto& jobs = *response.mutable_jobs();
      const auto is_final = [](const v1::Job& job) { return IsFinal(job.state()); };
      jobs.erase(std::remove_if(jobs.begin(), jobs.end(), is_final), jobs.end());
    }
    call->Reply(response);
  };
  return Start(driver, peers, call, relayed, answer, request.dry_run() ? nullptr : &retrier);
}

absl::Status HandleGet(Driver& driver, Peers& peers, const rpc::Call& call,
                       const v1::GetJobRequest& request) {
  RETURN_IF_ERROR(CheckJobId(request.job_id()));
  return Start(driver, peers, call, {.job_ids = {request.job_id()}},
               [&driver, call, summary = request.summary()](const auto& result) {
                 if (result.jobs().empty()) return call->Finish(NotFound(driver.state(), result));
                 v1::GetJobResponse response;
                 *response.mutable_job() =
                     FitJob(ShowJob(call, result.jobs(0), summary), kLargestAnswerBytes);
                 response.set_relay_node(result.relay_node());
                 call->Reply(response);
               });
}

absl::Status HandleWait(Driver& driver, Peers& peers, const rpc::Call& call,
                        const v1::WaitJobsRequest& request) {
  Relay::Request relayed{.return_when_stalled = request.return_when_stalled()};
  ASSIGN_OR_RETURN(relayed.timeout, CheckTimeout(request, call->time_left()));
  ASSIGN_OR_RETURN(relayed.job_ids, CheckJobIds(request.job_ids()));
  return Start(driver, peers, call, relayed,
               [&driver, call, summary = request.summary()](const auto& result) {
                 if (!result.not_found_job_ids().empty())
                   return call->Finish(NotFound(driver.state(), result));
                 v1::WaitJobsResponse response;
                 *response.mutable_jobs() = Fit(call, result.jobs(), summary);
                 response.set_relay_node(result.relay_node());
                 call->Reply(response);
               });
}

v1::ListNodesResponse ListNodesOf(const wire::Roster& roster, const std::string& own_name) {
  std::map<std::string, std::string> addresses(roster.addresses().begin(),
                                               roster.addresses().end());
  if (roster.withheld()) addresses.try_emplace(own_name);
  v1::ListNodesResponse response;
  response.set_node_set_count(roster.node_set_count());
  for (const auto& [name, address] : addresses) {
    v1::Node& node = *response.add_nodes();
    node.set_name(name);
    node.set_node_set(roster.node_set());
    node.set_agent_address(address);
  }
  return response;
}

absl::Status HandleListNodes(Driver& driver, Peers& peers, const rpc::Call& call,
                             const v1::ListNodesRequest& /*request*/) {
  const State& state = driver.state();
  if (state.record->store_id().empty()) return CheckKnowsItsSet(state);
  const auto reply = [&driver, call](const std::shared_ptr<const wire::Roster>& whole) {
    call->Reply(ListNodesOf(whole ? *whole : *driver.state().roster, driver.config().name));
  };
  if (!state.roster->withheld() || state.roster->hubs().empty()) {
    reply(nullptr);
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const absl::Duration time_limit, TimeLimitOf(call));
  auto survey = std::make_shared<Subscription>(SurveySet(driver, peers, time_limit, reply));
  call->OnEnded([survey] {});  // Keeps it for as long as the call lasts.
  return absl::OkStatus();
}

}  // namespace

void ServeJobs(rpc::Server& server, Driver& driver, Peers& peers, CancelRetrier& retrier) {
  using std::bind_front;
  using std::ref;
  server.Handle<v1::CancelJobsRequest>(
      bind_front(HandleCancel, ref(driver), ref(peers), ref(retrier)));
  server.Handle<v1::GetJobRequest>(bind_front(HandleGet, ref(driver), ref(peers)));
  server.Handle<v1::WaitJobsRequest>(bind_front(HandleWait, ref(driver), ref(peers)));
  server.Handle<v1::ListNodesRequest>(bind_front(HandleListNodes, ref(driver), ref(peers)));
}

}  // namespace allstop::agent
