#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/os/system.h"
#include "head/api/api.h"

namespace allstop::head {
namespace {

constexpr absl::Duration kAdoptionTimeout = absl::Seconds(25);

absl::Status AnswerWithJob(Driver& driver, const rpc::Call& call, const std::string& id) {
  v1::AdoptProcessResponse response;
  ASSIGN_OR_RETURN(*response.mutable_job(), driver.core().GetJob(id));
  return AnswerNow(driver, call, ReplyAnyway(call, response));
}

// The job is made before its process is adopted, and a lost link or head calls that off.
absl::Status CheckWasAdopted(const v1::Job& job) {
  const v1::Part& part = job.parts(0);
  if (part.receipt().adopted()) return absl::OkStatus();
  if (part.outcome() == v1::Part::OUTCOME_UNSPECIFIED) {
    return absl::UnavailableError("the process has yet to be adopted");
  }
  return Refused("the job ", job.id(), " has ended before its process was adopted, so that ",
                 "process is untouched; adopt it again under another id");
}

// The agent checks the process, and then asks for its admission as `allstop exec` would.
absl::Status HandleAdopt(Driver& driver, const rpc::Call& call,
                         const v1::AdoptProcessRequest& request) {
  ASSIGN_OR_RETURN(const std::vector<std::string> nodes, ExpandHosts(request.spec().nodes()));
  if (nodes.size() != 1) return Invalid("give the one node that the process is on");
  if (request.pid() <= 0) return Invalid("the pid must be above 0");
  if (request.spec().has_attempt())
    return Invalid("a process that runs already cannot be an attempt");
  v1::CreateJobRequest create;
  create.set_job_id(request.job_id());
  *create.mutable_spec() = request.spec();
  create.set_request_id(absl::StrCat(request.pid(), "/", request.request_id()));
  ASSIGN_OR_RETURN(const bool repeated, driver.core().PreviewAdoption(create));
  if (repeated) {
    ASSIGN_OR_RETURN(const v1::Job job, driver.core().GetJob(request.job_id()));
    RETURN_IF_ERROR(CheckWasAdopted(job));
    return AnswerWithJob(driver, call, request.job_id());
  }

  wire::Question question;
  *question.mutable_adopt()->mutable_request() = request;
  question.mutable_adopt()->mutable_request()->set_request_id(create.request_id());
  question.mutable_adopt()->set_actor(call->caller().name);
  auto asking = std::make_shared<Subscription>(driver.Ask(
      nodes[0], question, kAdoptionTimeout,
      [&driver, call, id = request.job_id()](const auto& answer) {
        const absl::Status status = answer.ok() ? AnswerWithJob(driver, call, id) : answer.status();
        if (!status.ok()) call->Finish(status);
      }));
  call->OnEnded([asking] {});  // Keeps it for as long as the call lasts.
  return absl::OkStatus();
}

}  // namespace

void ServeAdoption(rpc::Server& server, Driver& driver) {
  ServeWithJob<v1::AdoptProcessRequest>(server, driver, HandleAdopt);
}

}  // namespace allstop::head
