#include "common/base/printable.h"
#include "common/model/cancel_request.h"
#include "common/model/outcome.h"
#include "common/model/requests.h"
#include "common/os/system.h"
#include "head/api/api.h"

namespace allstop::head {
namespace {

using JobIds = std::vector<std::string>;

// A user's cancel is refused as a whole if it names another's job, which only a look-up may show.
// So its unfinished jobs wait for the store, but no longer than this.
constexpr absl::Duration kUsersPatience = absl::Milliseconds(100);

constexpr char kNotLookedUp[] =
    "the cancel reaches only unfinished jobs, so under any other id one may still start";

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

absl::Status HandleCreate(Driver& driver, const rpc::Call& call,
                          const v1::CreateJobRequest& request) {
  return AnswerStart<v1::CreateJobResponse>(
      driver, call, request.job_id(),
      driver.core().CreateJob(call->caller().name, request, ReachOf(call)));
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

v1::Job ShowJob(const rpc::Call& call, const Core& core, const std::string& id, bool summary) {
  v1::Job job = head::ShowJob(call, core, id);
  if (summary) Summarize(job);
  return job;
}

template <typename Response>
Response ShowJobs(const rpc::Call& call, const Core& core, const JobIds& ids, bool summary) {
  Response response;
  JobPacker packer(*response.mutable_jobs(), RoomForAnswer(call));
  for (const std::string& id : ids) packer.Add(ShowJob(call, core, id, summary));
  return response;
}

absl::Status CancelAndAnswer(Driver& driver, const rpc::Call& call,
                             const v1::CancelJobsRequest& request) {
  ASSIGN_OR_RETURN(const absl::Duration timeout,
                   CheckTimeout(request.timeout(), call->time_left()));
  Core& core = driver.core();
  ASSIGN_OR_RETURN(const Cancelled cancelled,
                   core.CancelJobs(call->caller().name, request, ReachOf(call)));
  // A selector may have matched jobs that the request has not named, and the answer needs them too.
  if (request.job_ids().empty()) driver.history().WithJobs(call, cancelled.job_ids, absl::OkStatus);
  const auto respond = [&core, call, cancelled, dry_run = request.dry_run(),
                        summary = request.summary()]() -> Driver::Sender {
    auto response = ShowJobs<v1::CancelJobsResponse>(call, core, cancelled.job_ids, summary);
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
  const bool waits = !request.dry_run() && call->Reserve(id_bytes).ok();
  driver.Answer(call, waits ? timeout : absl::ZeroDuration(),
                AllOver(core, cancelled.job_ids, request.return_when_stalled()), respond);
  return absl::OkStatus();
}

// Cancels those of the request's jobs that are in memory, which all unfinished ones are. The whole
// request follows once the rest have been looked up, and a repeated cancel changes nothing.
void CancelAhead(Core& core, const rpc::Call& call, v1::CancelJobsRequest request) {
  Repeated<std::string> named;
  named.Swap(request.mutable_job_ids());
  for (const std::string& id : named) {
    if (core.Knows(id) && core.CheckJobExists(id).ok()) request.add_job_ids(id);
  }
  if (request.job_ids().empty()) return;
  // What refuses these refuses the whole request too, and is reported then.
  core.CancelJobs(call->caller().name, request, ReachOf(call)).status().IgnoreError();
}

absl::Status HandleCancel(Driver& driver, const rpc::Call& call,
                          const v1::CancelJobsRequest& request) {
  RETURN_IF_ERROR(CheckTimeout(request.timeout(), call->time_left()).status());
  RETURN_IF_ERROR(CheckCancel(request, call->caller().name, Now().wall).status());
  ASSIGN_OR_RETURN(JobIds ids, CheckJobIds(request.job_ids()));
  Core& core = driver.core();
  const auto kept = std::make_shared<const v1::CancelJobsRequest>(request);
  // Unless the whole request gets its turn first, this goes ahead even if the call fails or ends.
  const auto ahead = std::make_shared<Subscription>();
  if (!std::ranges::all_of(ids, [&](const std::string& id) { return core.Knows(id); })) {
    const bool admin = ReachOf(call) == Reach::kAnyJob;
    *ahead = driver.loop().After(
        admin ? absl::ZeroDuration() : kUsersPatience,
        [&driver, call, kept, ahead] { CancelAhead(driver.core(), call, *kept); });
  }
  const auto cancel_all = [&driver, call, kept, ahead] {
    *ahead = {};
    return CancelAndAnswer(driver, call, *kept);
  };
  driver.history().WithJobs(call, std::move(ids), cancel_all,
                            request.dry_run() ? "" : kNotLookedUp);
  return absl::OkStatus();
}

// A node may ask only about the jobs that have a part on it.
absl::Status CheckMayAskAbout(const rpc::Call& call, const Core& core, const std::string& id) {
  RETURN_IF_ERROR(core.CheckJobExists(id));
  const Identity& caller = call->caller();
  if (caller.role != Role::kNode || core.HasPart(id, caller.name)) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat("the job ", id, " has no part on ", caller.name));
}

template <typename Response>
absl::Status HandleWait(Driver& driver, const rpc::Call& call, const v1::WaitJobsRequest& request) {
  ASSIGN_OR_RETURN(const absl::Duration timeout, CheckTimeout(request, call->time_left()));
  ASSIGN_OR_RETURN(const JobIds ids, CheckJobIds(request.job_ids()));
  const auto wait = [&driver, call, ids, end = BootNow() + timeout,
                     or_stalled = request.return_when_stalled(), summary = request.summary()] {
    const Core& core = driver.core();
    for (const std::string& id : ids) RETURN_IF_ERROR(CheckMayAskAbout(call, core, id));
    driver.Answer(call, end - BootNow(), AllOver(core, ids, or_stalled),
                  [&core, call, ids, summary] {
                    return ReplyAnyway(call, ShowJobs<Response>(call, core, ids, summary));
                  });
    return absl::OkStatus();
  };
  driver.history().WithJobs(call, ids, wait);
  return absl::OkStatus();
}

absl::Status HandleGet(Driver& driver, const rpc::Call& call, const v1::GetJobRequest& request) {
  const Core& core = driver.core();
  RETURN_IF_ERROR(core.CheckJobExists(request.job_id()));
  v1::GetJobResponse response;
  *response.mutable_job() =
      FitJob(ShowJob(call, core, request.job_id(), request.summary()), kLargestAnswerBytes);
  return AnswerNow(driver, call, ReplyAnyway(call, std::move(response)));
}

absl::Status HandleList(Driver& driver, const rpc::Call& call, const v1::ListJobsRequest& request) {
  ASSIGN_OR_RETURN(std::optional<Query> query, driver.core().PlanListJobs(request));
  const auto answer = [&driver, call, request](const Page& history) {
    return AnswerRead(driver, call, driver.core().ListJobs(request, history));
  };
  if (!query) return answer({});
  driver.history().WithPage(call, *std::move(query), answer);
  return absl::OkStatus();
}

}  // namespace

void ServeJobs(rpc::Server& server, Driver& driver) {
  ServeWithJob<v1::CreateJobRequest>(server, driver, HandleCreate);
  ServeWithJob<v1::RunJobRequest>(server, driver, HandleRun);
  server.Handle<v1::CancelJobsRequest>(std::bind_front(HandleCancel, std::ref(driver)));
  server.Handle<v1::WaitJobsRequest>(
      std::bind_front(HandleWait<v1::WaitJobsResponse>, std::ref(driver)));
  server.Handle<wire::DescribeJobsRequest>([&driver](const rpc::Call& call, const auto& request) {
    return HandleWait<wire::DescribeJobsResponse>(driver, call, request.wait());
  });
  ServeWithJob<v1::GetJobRequest>(server, driver, HandleGet);
  server.Handle<v1::ListJobsRequest>(std::bind_front(HandleList, std::ref(driver)));
}

}  // namespace allstop::head
