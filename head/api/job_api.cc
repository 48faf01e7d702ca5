#include "common/jobs/outcome.h"
#include "common/jobs/requests.h"
#include "common/text/printable.h"
#include "head/api/api.h"
#include "head/core/jobs.h"
#include "head/core/node_sets.h"
#include "head/core/views.h"

namespace allstop::head {
namespace {

using JobIds = std::vector<std::string>;

template <typename Response>
absl::Status AnswerStart(Driver& driver, const rpc::Call& call, absl::StatusOr<const Job*> job) {
  RETURN_IF_ERROR(job.status());
  Response response;
  *response.mutable_job() = ShowJob(call, driver.state(), **job);
  const Driver::Sender send = ReplyIfStored(
      call, response,
      driver.leadership() == nullptr
          ? "the job could not be stored, so the head has failed it"
          : "the job may not be stored, and another head may start it unless you cancel it");
  // Only the job's own revision counts: once that is stored, it starts whatever fails next.
  const Journal& journal = driver.state().journal;
  return AnswerNow(
      driver, call,
      [call, send, &journal, revision = (*job)->start_revision](const absl::Status& stored) {
        if (!journal.Settled(revision)) {
          return call->Finish(
              absl::DeadlineExceededError("the job is not stored yet, and may still start"));
        }
        send(journal.Stored(revision) ? absl::OkStatus() : stored);
      });
}

absl::Status HandleRun(Driver& driver, const rpc::Call& call, v1::RunJobRequest request) {
  const Identity& caller = call->caller();
  v1::Command& command = *request.mutable_command();
  RETURN_IF_ERROR(CheckMayHold(call, command.resources()));
  if (caller.role != Role::kAdmin) {
    if (command.user().empty()) command.set_user(caller.name);
    if (command.user() != caller.name && (command.user() != "root" || !caller.allow_root)) {
      return absl::PermissionDeniedError(
          absl::StrCat(caller.name, " may not run jobs as ", Quote(command.user())));
    }
    if (!caller.allow_root) command.set_forbid_root(true);
  }
  return AnswerStart<v1::RunJobResponse>(
      driver, call, RunJob(driver.state(), caller.name, request, ReachOf(call)));
}

std::function<bool()> AllOver(const State& state, JobIds ids, bool or_stalled) {
  return [&state, ids = std::move(ids), or_stalled] {
    return std::all_of(ids.begin(), ids.end(), [&](const std::string& id) {
      const Job* job = Find(state.jobs.at_hand(), id);
      if (job == nullptr) return true;
      return or_stalled ? IsFinalOrStalled(state, *job) : IsFinal(job->record.job().state());
    });
  };
}

template <typename Response>
Response WithJobs(const rpc::Call& call, const State& state, const JobIds& ids) {
  Response response;
  for (const std::string& id : ids) *response.add_jobs() = ShowJob(call, state, state.jobs.at(id));
  return response;
}

absl::Status HandleCancel(Driver& driver, const rpc::Call& call,
                          const v1::CancelJobsRequest& request) {
  ASSIGN_OR_RETURN(const absl::Duration timeout,
                   CheckTimeout(request.timeout(), call->time_left()));
  State& state = driver.state();
  ASSIGN_OR_RETURN(const Cancelled cancelled,
                   CancelJobs(state, call->caller().name, request, ReachOf(call)));
  const auto respond = [&state, call, cancelled, dry_run = request.dry_run()]() -> Driver::Sender {
    auto response = WithJobs<v1::CancelJobsResponse>(call, state, cancelled.job_ids);
    for (const std::string& id : cancelled.unknown_ids) response.add_not_found_job_ids(id);
    for (const std::string& node : cancelled.unsearched_nodes) response.add_unsearched_nodes(node);
    return [call, response = std::move(response), cancelled,
            dry_run](const absl::Status& stored) mutable {
      if (cancelled.job_ids.empty() && !cancelled.unknown_ids.empty()) {
        if (!stored.ok() && !dry_run) return call->Finish(TombstonesNotStored(stored.message()));
        return call->Finish(NoSuchJobs(cancelled.unknown_ids, cancelled.unsearched_nodes));
      }
      response.set_store_error(MessageOf(stored));
      call->Reply(response);
    };
  };
  driver.Answer(call, request.dry_run() ? absl::ZeroDuration() : timeout,
                AllOver(state, cancelled.job_ids, request.return_when_stalled()), respond);
  return absl::OkStatus();
}

absl::Status HandleWait(Driver& driver, const rpc::Call& call, const v1::WaitJobsRequest& request) {
  ASSIGN_OR_RETURN(const absl::Duration timeout, CheckTimeout(request, call->time_left()));
  ASSIGN_OR_RETURN(const std::vector<std::string> ids, CheckJobIds(request.job_ids()));
  const State& state = driver.state();
  for (const std::string& id : ids) RETURN_IF_ERROR(FindJob(state, id).status());
  driver.Answer(call, timeout, AllOver(state, ids, request.return_when_stalled()),
                [&state, call, ids] {
                  return ReplyAnyway(call, WithJobs<v1::WaitJobsResponse>(call, state, ids));
                });
  return absl::OkStatus();
}

absl::StatusOr<v1::GetJobResponse> GetJob(const rpc::Call& call, const State& state,
                                          const v1::GetJobRequest& request) {
  ASSIGN_OR_RETURN(const Job* job, FindJob(state, request.job_id()));
  v1::GetJobResponse response;
  *response.mutable_job() = ShowJob(call, state, *job);
  return response;
}

}  // namespace

void ServeJobs(rpc::Server& server, Driver& driver) {
  server.Handle<v1::CreateJobRequest>([&](const auto& call, const auto& request) {
    return AnswerStart<v1::CreateJobResponse>(
        driver, call, CreateJob(driver.state(), call->caller().name, request, ReachOf(call)));
  });
  server.Handle<v1::RunJobRequest>(std::bind_front(HandleRun, std::ref(driver)));
  server.Handle<v1::CancelJobsRequest>(std::bind_front(HandleCancel, std::ref(driver)));
  server.Handle<v1::WaitJobsRequest>(std::bind_front(HandleWait, std::ref(driver)));
  server.Handle<v1::GetJobRequest>([&](const auto& call, const auto& request) {
    return AnswerRead(driver, call, GetJob(call, driver.state(), request));
  });
  server.Handle<v1::ListJobsRequest>([&](const auto& call, const auto& request) {
    if (!request.node_set().empty()) {
      RETURN_IF_ERROR(FindSet(driver.state(), request.node_set()).status());
    }
    return AnswerRead(driver, call, ListJobs(driver.state(), request));
  });
}

}  // namespace allstop::head
