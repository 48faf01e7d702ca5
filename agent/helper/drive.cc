#include "agent/resources/drive.h"

#include "agent/helper/modes.h"
#include "agent/helper/outer_parts.h"
#include "agent/resources/container_owners.h"

namespace allstop::helper {
namespace {

absl::Status Dispatch(const wire::HelperRequest& request, wire::HelperResponse& response) {
  if (!request.claims().empty()) {
    for (const wire::ContainerClaim& claim : request.claims()) resources::Publish(claim);
    return absl::OkStatus();
  }
  if (request.tracked().inner_part().confined()) {
    response.mutable_check()->set_permanent(true);
    return Refused("a job in another PID or user namespace named it, and has not found it gone");
  }
  // Only containers are claimed by their first look.
  if (request.rung() == wire::HelperRequest::FORGO &&
      !request.tracked().resource().has_containers()) {
    return absl::OkStatus();
  }
  switch (request.tracked().resource().kind_case()) {
    case v1::Resource::kContainers:
      return resources::DriveContainers(request, response);
    case v1::Resource::kSlurmSteps:
      return resources::DriveSlurmSteps(request, response);
    case v1::Resource::kHooks:
      return resources::DriveHooks(request, response);
    case v1::Resource::kGpuClaim:
      return resources::DriveGpuClaim(request, response);
    case v1::Resource::kDeviceClaim:
      return resources::DriveDeviceClaim(request, response);
    default:
      return Refused("a node cannot check this kind of resource");
  }
}

}  // namespace

int Drive(const Argv& /*arguments*/) {
  wire::HelperRequest request;
  if (!request.ParseFromFileDescriptor(STDIN_FILENO)) return 2;
  wire::HelperResponse response;
  response.set_memory(request.tracked().memory());
  response.mutable_check();  // A keeper tells an answer from no output by this.
  const OuterParts outer_parts(request);
  absl::Status status = Dispatch(request, response);
  if (status.ok() && request.rung() == wire::HelperRequest::ATTACH) {
    status = outer_parts.Reserve(response);
  }
  if (!status.ok()) resources::Found(response, v1::Check::UNKNOWN, status.message()).IgnoreError();
  if (!response.SerializeToFileDescriptor(STDOUT_FILENO)) return 1;
  // The answer is out, and counts even if this hangs.
  const bool gone = request.settled() && response.check().result() == v1::Check::GONE;
  if (gone || request.rung() == wire::HelperRequest::FORGO) outer_parts.Release(response);
  return 0;
}

}  // namespace allstop::helper
