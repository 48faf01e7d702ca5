#include "common/base/printable.h"
#include "common/model/outcome.h"
#include "common/model/requests.h"
#include "head/api/api.h"

namespace allstop::head {
namespace {

using JobIds = std::vector<std::string>;

// One wait may always take this much off the shelf, and more while there is room for it.
constexpr size_t kShelvedBytesPerWait = size_t{8} << 20;
constexpr size_t kMostBytesOffShelf = size_t{256} << 20;

template <typename Response>
absl::Status AnswerStart(Driver& driver, const rpc::Call& call, const std::string& id,
                         absl::StatusOr<Revision> start) {
  RETURN_IF_ERROR(start.status());
  Response response;
  *response.mutable_job() = ShowChangedJob(call, driver.core(), id);
  const Driver::Sender send = ReplyIfStored(
      call, response,
      driver.leadership() == nullptr
          ? "the job could not be stored, so the head has failed it"
          : "the job may not be stored, and another head may start it unless you cancel it");
  // Only the job's own revision counts: once that is stored, it starts whatever fails next.
  const Journal& journal = driver.core().journal();
  return AnswerNow(
      driver, call, [call, send, &journal, revision = *start](const absl::Status& stored) {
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
  RETURN_IF_ERROR(CheckMayGive(call, command.resources()));
  if (caller.role != Role::kAdmin) {
    if (command.user().empty()) command.set_user(caller.name);
    if (command.user() != caller.name && (command.user() != "root" || !caller.allow_root)) {
      return absl::PermissionDeniedError(
          absl::StrCat(caller.name, " may not run jobs as ", Quote(command.user())));
    }
    if (!caller.allow_root) command.set_forbid_root(true);
  }
  return AnswerStart<v1::RunJobResponse>(driver, call, request.job_id(),
                                         driver.core().RunJob(caller.name, request, ReachOf(call)));
}

// This runs in every round of the loop, so it begins with the job that was not over the last time.
std::function<bool()> AllOver(const Core& core, JobIds ids, bool or_stalled) {
  return [&core, ids = std::move(ids), or_stalled, next = size_t{0}]() mutable {
    for (size_t left = ids.size(); left > 0; --left, next = (next + 1) % ids.size()) {
      if (!core.IsOver(ids[next], or_stalled)) return false;
    }
    return true;
  };
}

template <typename Response>
Response WithJobs(const rpc::Call& call, const Core& core, const JobIds& ids) {
  Response response;
  JobPacker packer(*response.mutable_jobs(), RoomForAnswer(call));
  for (const std::string& id : ids) packer.Add(ShowJob(call, core, id));
  return response;
}

absl::Status HandleCancel(Driver& driver, const rpc::Call& call,
                          const v1::CancelJobsRequest& request) {
  ASSIGN_OR_RETURN(const absl::Duration timeout,
                   CheckTimeout(request.timeout(), call->time_left()));
  Core& core = driver.core();
  ASSIGN_OR_RETURN(const Cancelled cancelled,
                   core.CancelJobs(call->caller().name, request, ReachOf(call)));
  const auto respond = [&core, call, cancelled, dry_run = request.dry_run()]() -> Driver::Sender {
    auto response = WithJobs<v1::CancelJobsResponse>(call, core, cancelled.job_ids);
    for (const std::string& id : cancelled.unknown_ids) response.add_not_found_job_ids(id);
    for (const std::string& node : cancelled.unsearched_nodes) response.add_unsearched_nodes(node);
    return Keeping(
        call, std::move(response),
        [call, cancelled, dry_run](v1::CancelJobsResponse& kept, const absl::Status& stored) {
          if (cancelled.job_ids.empty() && !cancelled.unknown_ids.empty()) {
            if (!stored.ok() && !dry_run)
              return call->Finish(TombstonesNotStored(stored.message()));
            return call->Finish(NoSuchJobs(cancelled.unknown_ids, cancelled.unsearched_nodes));
          }
          kept.set_store_error(MessageOf(stored));
          call->Reply(kept);
        });
  };
  // The ids that a selector has matched were no part of the request. Without room to keep them, the
  // caller gets the state of its jobs at once.
  size_t id_bytes = 0;
  for (const std::string& id : cancelled.job_ids) id_bytes += sizeof(std::string) + id.size();
  const bool waits = !request.dry_run() && call->Hold(id_bytes).ok();
  driver.Answer(call, waits ? timeout : absl::ZeroDuration(),
                AllOver(core, cancelled.job_ids, request.return_when_stalled()), respond);
  return absl::OkStatus();
}

absl::Status HandleWait(Driver& driver, const rpc::Call& call, const v1::WaitJobsRequest& request) {
  ASSIGN_OR_RETURN(const absl::Duration timeout, CheckTimeout(request, call->time_left()));
  ASSIGN_OR_RETURN(const std::vector<std::string> ids, CheckJobIds(request.job_ids()));
  const Core& core = driver.core();
  const size_t most_off_shelf =
      std::max(core.bytes_off_shelf() + kShelvedBytesPerWait, kMostBytesOffShelf);
  for (const std::string& id : ids) {
    if (core.bytes_off_shelf() > most_off_shelf) {
      return absl::ResourceExhaustedError(
          "too many finished jobs are being looked at; try again, or wait for fewer at once");
    }
    RETURN_IF_ERROR(core.CheckJobExists(id));
  }
  driver.Answer(call, timeout, AllOver(core, ids, request.return_when_stalled()),
                [&core, call, ids] {
                  return ReplyAnyway(call, WithJobs<v1::WaitJobsResponse>(call, core, ids));
                });
  return absl::OkStatus();
}

absl::StatusOr<v1::GetJobResponse> GetJob(const rpc::Call& call, const Core& core,
                                          const v1::GetJobRequest& request) {
  RETURN_IF_ERROR(core.CheckJobExists(request.job_id()));
  v1::GetJobResponse response;
  *response.mutable_job() = FitJob(ShowJob(call, core, request.job_id()), kLargestAnswerBytes);
  return response;
}

}  // namespace

void ServeJobs(rpc::Server& server, Driver& driver) {
  server.Handle<v1::CreateJobRequest>([&](const auto& call, const auto& request) {
    return AnswerStart<v1::CreateJobResponse>(
        driver, call, request.job_id(),
        driver.core().CreateJob(call->caller().name, request, ReachOf(call)));
  });
  server.Handle<v1::RunJobRequest>(std::bind_front(HandleRun, std::ref(driver)));
  server.Handle<v1::CancelJobsRequest>(std::bind_front(HandleCancel, std::ref(driver)));
  server.Handle<v1::WaitJobsRequest>(std::bind_front(HandleWait, std::ref(driver)));
  server.Handle<v1::GetJobRequest>([&](const auto& call, const auto& request) {
    return AnswerRead(driver, call, GetJob(call, driver.core(), request));
  });
  server.Handle<v1::ListJobsRequest>([&](const auto& call, const auto& request) {
    return AnswerRead(driver, call, driver.core().ListJobs(request));
  });
}

}  // namespace allstop::head
