// The commands that start a job or stay with one: run, adopt, wait and logs.
#include "cli/client/job_client.h"
#include "cli/client/log_follower.h"
#include "cli/commands/commands.h"
#include "cli/commands/inner_run.h"
#include "cli/output/receipt.h"
#include "cli/output/terminal.h"
#include "cli/output/unmatched.h"
#include "common/base/duration.h"
#include "common/model/command.h"
#include "common/model/host_range.h"
#include "common/model/outcome.h"
#include "common/os/system.h"

namespace allstop::cli {
namespace {

constexpr absl::Duration kSlice = absl::Seconds(5);
constexpr absl::Duration kReconnectDelay = absl::Milliseconds(250);
// An agent that has just been added or restarted connects within this time.
constexpr absl::Duration kStartPatience = absl::Seconds(3);
// How long head and agents may all be silent before a wait gives up.
constexpr absl::Duration kLongestSilence = absl::Minutes(2);
// How long the output of a finished job may make no progress.
constexpr absl::Duration kLogPatience = absl::Seconds(12);

// Sets `in_doubt` if a try may have got through, whatever a later one is told.
absl::StatusOr<v1::RunJobResponse> Start(Session& session, const v1::RunJobRequest& request,
                                         bool& in_doubt) {
  const BootTime give_up = BootNow() + kStartPatience;
  while (true) {
    absl::StatusOr<v1::RunJobResponse> response = session.Call<v1::RunJobResponse>(request);
    const bool unanswered = rpc::IsUnreachable(response.status());
    // A head that has no room for its answer has made the change all the same.
    in_doubt = in_doubt || unanswered || absl::IsResourceExhausted(response.status());
    if (!unanswered && ReasonOf(response.status()) != reason::kNodeNotConnected) return response;
    if (BootNow() < give_up) {
      RETURN_IF_ERROR(session.Sleep(kReconnectDelay));  // The request id makes a repeat harmless.
    } else if (unanswered) {
      return absl::UnavailableError(absl::StrCat(response.status().message(),
                                                 "; if the request got through, `allstop cancel ",
                                                 request.job_id(), "` stops it"));
    } else {
      return response;
    }
  }
}

// Whether the job has certainly not started.
bool IsRefusal(const absl::Status& status) {
  return !status.ok() && !absl::IsAborted(status) && !rpc::IsUnreachable(status) &&
         ReasonOf(status) != reason::kStoreFailed;
}

// Returns at the deadline with the job as it then is. Fails with ABORTED on a signal. Silence is
// waited out only once someone has been `heard`.
absl::StatusOr<v1::WaitJobsResponse> AwaitEnd(JobSource& client, const std::string& id,
                                              BootTime deadline, std::optional<BootTime> heard) {
  for (bool warned = false;;) {
    auto response = client.Wait(id, {kSlice, deadline});
    if (response.ok()) {
      heard = BootNow();
      const v1::Job& job = response->jobs(0);
      if (IsFinal(job.state()) || BootNow() >= deadline) return response;
      if (IsFinalOrStalled(job) && !std::exchange(warned, true)) {
        Note(id, " is ending, but ", ProgressLine(response->jobs()), "; still waiting");
      }
    } else if (!IsPassing(response.status()) || !heard ||
               BootNow() >= std::min(deadline, *heard + kLongestSilence)) {
      return response;
    } else {
      RETURN_IF_ERROR(client.Sleep(kReconnectDelay));
    }
  }
}

// The first Ctrl-C cancels the job, the second cuts its grace, and the third leaves it to the head.
absl::StatusOr<v1::WaitJobsResponse> Attend(Session& session, JobClient& client,
                                            const std::string& id) {
  for (int handled = 0; session.interrupts() < 3;) {
    if (handled != session.interrupts()) {
      handled = session.interrupts();
      v1::CancelJobsRequest cancel;
      cancel.add_job_ids(id);
      cancel.set_reason("`allstop run` was interrupted");
      if (handled > 1) cancel.mutable_stop_policy()->mutable_grace();
      Note(handled > 1 ? "killing " : "cancelling ", id,
           handled > 1 ? "" : "; interrupt again to skip the grace");
      const absl::Status status = client.Cancel(cancel, {}).status();
      if (absl::IsAborted(status)) continue;
      RETURN_IF_ERROR(status);
    }
    auto response = AwaitEnd(client, id, kNever, BootNow());
    if (!absl::IsAborted(response.status())) return response;
  }
  return absl::AbortedError(absl::StrCat("stopped watching ", id, ", which may not be gone yet"));
}

void DrainLogs(Session& session, const LogFollower& logs, bool head_answers) {
  const absl::Duration patience = session.interrupts() > 0 ? absl::Seconds(2) : kLogPatience;
  for (int64_t seen = -1; head_answers && !logs.result() && seen != logs.responses();) {
    seen = logs.responses();
    if (!session.RunUntil([&] { return logs.result().has_value(); }, patience).ok() ||
        session.interrupts() > 0)
      break;
  }
  if (!logs.result() || !logs.result()->ok()) {
    Note("the output may be incomplete; `allstop logs` has it once the head answers");
  }
}

}  // namespace

Result Run(const Context& context, RunOptions options) {
  Session& session = context.session;
  v1::RunJobRequest& request = options.request;
  RETURN_IF_ERROR(EscapeIfNeeded(*request.mutable_command()));
  const bool named = !request.job_id().empty();
  if (!named) request.set_job_id("job-" + RandomHex(5));
  request.set_request_id(RandomHex(16));
  const InnerRun inner;
  if (!options.detach) RETURN_IF_ERROR(inner.Begin());
  absl::StatusOr<v1::RunJobResponse> started;
  bool in_doubt = false;
  const auto start = [&] { return (started = Start(session, request, in_doubt)).status(); };
  const absl::Status outcome =
      StartAttempt(options.attempt, *request.mutable_job_id(), *request.mutable_spec(), start,
                   [&](absl::Duration pause) { return session.Sleep(pause); });
  if (!outcome.ok()) started = outcome;
  if (IsRefusal(started.status()) && !in_doubt) inner.End();
  JobClient client(session, context.agents);
  if (started.ok()) client.Remember(started->job());
  // An interrupted request may have got through, so it goes on to be cancelled.
  if (options.detach || !absl::IsAborted(started.status())) RETURN_IF_ERROR(started.status());
  if (options.detach) {
    inner.HandOver(request.job_id());
    context.json ? PrintJson(*started) : Print(request.job_id() + "\n");
    return kOk;
  }

  if (!named || options.attempt.next) Note("the job's id is ", request.job_id());
  v1::RunJobResponse ended;
  {
    v1::StreamLogsRequest follow;
    follow.set_job_id(request.job_id());
    follow.set_follow(true);
    LogFollower logs(
        session, follow,
        {.prefix = started.ok() && started->job().parts_size() > 1, .all_to_stderr = context.json},
        /*json=*/false);
    ASSIGN_OR_RETURN(const v1::WaitJobsResponse end, Attend(session, client, request.job_id()));
    inner.End();
    DrainLogs(session, logs, end.relay_node().empty() || client.expects_a_leader());
    *ended.mutable_job() = end.jobs(0);
  }
  const v1::Job& job = ended.job();
  if (context.json) PrintJson(ended);
  NoteUnmatched(job);
  if (job.state() != v1::Job::SUCCEEDED) {
    Note(job.id(), " is ", v1::Job::State_Name(job.state()), ": ", DescribeCause(job.cause()));
  }
  return job.exit_code();
}

Result Adopt(const Context& context, v1::AdoptProcessRequest request) {
  if (request.job_id().empty()) request.set_job_id("adopted-" + RandomHex(5));
  request.set_request_id(RandomHex(16));
  ASSIGN_OR_RETURN(const auto response, context.session.Call<v1::AdoptProcessResponse>(request));
  JobClient(context.session, context.agents).Remember(response.job());
  context.json ? PrintJson(response) : Print(request.job_id() + "\n");
  return kOk;
}

Result Wait(const JobContext& context, const std::string& id, absl::Duration timeout) {
  ASSIGN_OR_RETURN(const v1::WaitJobsResponse response,
                   AwaitEnd(context.jobs, id, BootNow() + timeout, std::nullopt));
  const v1::Job& job = response.jobs(0);
  context.json ? PrintJson(response) : Print(Receipt(job));
  if (IsFinal(job.state())) return job.exit_code();
  return absl::DeadlineExceededError(
      absl::StrCat(id, " has not ended within ", ShowDuration(timeout)));
}

Result Logs(const Context& context, const v1::StreamLogsRequest& request) {
  v1::GetJobRequest get;
  get.set_job_id(request.job_id());
  ASSIGN_OR_RETURN(const auto known, context.session.Call<v1::GetJobResponse>(get));
  ASSIGN_OR_RETURN(
      const std::vector<std::string> nodes,
      ExpandHosts(request.nodes().empty() ? known.job().spec().nodes() : request.nodes()));
  if (known.job().spec().num_nodes() > 0) {
    Note("Allstop did not start the command of ", request.job_id(),
         ", so its output went to whoever did");
  }
  LogFollower logs(context.session, request,
                   {.prefix = nodes.size() > 1, .timestamps = request.timestamps()}, context.json);
  RETURN_IF_ERROR(context.session.RunUntil([&] { return logs.result().has_value(); }));
  if (absl::IsNotFound(*logs.result())) return Invalid(logs.result()->message());
  RETURN_IF_ERROR(*logs.result());
  return logs.unreadable().empty() ? kOk : kError;
}

}  // namespace allstop::cli
