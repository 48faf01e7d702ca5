#include "cli/commands/attach.h"

#include "absl/strings/str_join.h"
#include "cli/client/session.h"
#include "cli/output/receipt.h"
#include "cli/output/terminal.h"
#include "cli/output/unmatched.h"
#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/model/outcome.h"
#include "common/model/resources.h"
#include "common/os/files.h"
#include "common/os/system.h"
#include "common/part/job_socket.h"

namespace allstop::cli {
namespace {

// The head may have to wait for kubectl, and then for keepers.
constexpr absl::Duration kAttachTime = absl::Minutes(3);
constexpr absl::Duration kReportTime = absl::Seconds(2);
constexpr absl::Duration kReportPause = absl::Milliseconds(50);

absl::Status CheckGiven(const Repeated<v1::Resource>& resources) {
  if (resources.empty())
    return Invalid("give a resource, such as k8s-job:NAMESPACE/NAME, or hooks");
  return CheckResources(resources);
}

// Whether the receipts of the parts that were given the resources list them.
bool ShowsAttached(const v1::Job& job, const v1::AttachResourcesRequest& request) {
  const auto nodes = ExpandHosts(request.nodes()).value_or(std::vector<std::string>());
  for (const v1::Part& part : job.parts()) {
    const bool chosen =
        nodes.empty() ? !part.through_ssh() : std::ranges::count(nodes, part.node()) > 0;
    if (!chosen || IsGone(part.outcome())) continue;
    for (const v1::Resource& resource : request.resources()) {
      if (TraitsOf(resource).role == ResourceTraits::Role::kWork &&
          std::ranges::count(part.receipt().resources(), ShowResource(resource), ShowResource) ==
              0) {
        return false;
      }
    }
  }
  return true;
}

// An agent's answer can overtake its report, which tells what the first look has found. The
// resources are attached either way, so this gives up without an error.
v1::Job AwaitReports(Session& session, const v1::AttachResourcesRequest& request, v1::Job job) {
  v1::GetJobRequest get;
  get.set_job_id(request.job_id());
  const BootTime give_up = BootNow() + kReportTime;
  while (!ShowsAttached(job, request) && BootNow() < give_up && session.Sleep(kReportPause).ok()) {
    const auto response = session.Call<v1::GetJobResponse>(get, kReportTime);
    if (!response.ok()) break;
    job = response->job();
  }
  return job;
}

}  // namespace

Result AttachToJob(const Context& context, const v1::AttachResourcesRequest& request) {
  if (!CheckJobId(request.job_id()).ok() && ParseResource(request.job_id()).ok()) {
    return Invalid("the job's id comes first; inside a job, use --resource ", request.job_id());
  }
  RETURN_IF_ERROR(CheckGiven(request.resources()));
  ASSIGN_OR_RETURN(const auto response,
                   context.session.Call<v1::AttachResourcesResponse>(request, kAttachTime));
  const auto name = [](std::string* out, const v1::Resource& one) { *out += ShowResource(one); };
  context.json ? PrintJson(response)
               : Print(absl::StrCat(request.job_id(), " now holds ",
                                    absl::StrJoin(request.resources(), ", ", name), "\n"));
  NoteUnmatched(AwaitReports(context.session, request, response.job()), request.resources());
  return kOk;
}

Result AttachToOwnPart(const v1::AttachResourcesRequest& request, bool json) {
  const std::vector<std::string> parts = OwnRuntimeDirectories();
  if (parts.empty()) return Invalid("this is not inside a job, so give the job's id");
  RETURN_IF_ERROR(CheckGiven(request.resources()));
  if (request.create() || !request.nodes().empty() || !request.labels().empty() ||
      request.stop_policy().ByteSizeLong() > 0) {
    return Invalid("without a job's id, attach takes only resources and hooks");
  }
  wire::Attachment attachment;
  for (const v1::Resource& resource : request.resources()) {
    if (IsDrivenByHead(resource)) {
      return Invalid("only the head can hold a Kubernetes Job; use `allstop attach ",
                     "\"$ALLSTOP_JOB_ID\" ", ShowResource(resource),
                     "`, which needs a client config");
    }
    wire::TrackedResource& tracked = *attachment.add_tracked();
    *tracked.mutable_resource() = resource;
    *tracked.mutable_exec_context() = MakeExecContext(OwnEnvironment(), AbsolutePath("."));
  }
  ASSIGN_OR_RETURN(const wire::JobSocketResponse answer, AskKeeper(parts[0], attachment));
  NoteUnmatched(answer.progress().receipt(), request.resources());
  if (!std::ranges::all_of(request.resources(), IsClaim)) {
    RETURN_IF_ERROR(AwaitOuterHeads(parts[0]));
  }
  if (json) PrintJson(v1::AttachResourcesResponse());  // Otherwise the job's output is its own.
  return kOk;
}

Result ConfirmGone(const Context& context, const v1::ConfirmGoneRequest& request) {
  ASSIGN_OR_RETURN(const auto response, context.session.Call<v1::ConfirmGoneResponse>(request));
  if (context.json) {
    PrintJson(response);
  } else {
    Print(response.has_job() ? Receipt(response.job())
                             : "the head does not know that job, and tells its agents to let go\n");
  }
  return kOk;
}

}  // namespace allstop::cli
