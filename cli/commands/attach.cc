#include "cli/commands/attach.h"

#include "absl/strings/str_join.h"
#include "cli/client/session.h"
#include "cli/output/receipt.h"
#include "cli/output/terminal.h"
#include "common/model/names.h"
#include "common/model/resources.h"
#include "common/os/files.h"
#include "common/part/job_socket.h"

namespace allstop::cli {
namespace {

// The head may have to wait for kubectl, and then for keepers.
constexpr absl::Duration kAttachTime = absl::Minutes(3);

absl::Status CheckGiven(const Repeated<v1::Resource>& resources) {
  if (resources.empty())
    return Invalid("give a resource, such as k8s-job:NAMESPACE/NAME, or hooks");
  return CheckResources(resources);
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
  RETURN_IF_ERROR(Attach(parts[0], attachment));
  if (!std::ranges::all_of(request.resources(), IsClaim)) {
    RETURN_IF_ERROR(AwaitOuterHeads(parts[0]));
  }
  if (json) PrintJson(v1::AttachResourcesResponse());  // Otherwise the job's output is its own.
  return kOk;
}

Result ConfirmGone(const Context& context, const v1::ConfirmGoneRequest& request) {
  ASSIGN_OR_RETURN(const auto response, context.session.Call<v1::ConfirmGoneResponse>(request));
  context.json ? PrintJson(response) : Print(Receipt(response.job()));
  return kOk;
}

}  // namespace allstop::cli
