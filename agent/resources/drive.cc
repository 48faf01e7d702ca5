#include <unistd.h>

#include "agent/resources/modes.h"
#include "agent/resources/outer_parts.h"
#include "agent/resources/shared/driver.h"
#include "agent/resources/shared/kind.h"
#include "agent/resources/shared/matching.h"

namespace allstop::resources {
namespace {

absl::Status Dispatch(const wire::HelperRequest& request, wire::HelperResponse& response) {
  // A request that only publishes claims on containers has no resource.
  const Kind kind =
      RegisteredKind(request.claims().empty() ? request.tracked().resource().kind_case()
                                              : v1::Resource::kContainers);
  if (kind.notes_matches) PresumeUnmatched(request, response);
  if (request.tracked().inner_part().confined()) {
    response.mutable_check()->set_permanent(true);
    return Refused("a job in another PID or user namespace named it, and has not found it gone");
  }
  if (request.rung() == wire::HelperRequest::FORGO) {
    return kind.forgo == nullptr ? absl::OkStatus() : kind.forgo(request, response);
  }
  if (kind.drive == nullptr) return Refused("a node cannot check this kind of resource");
  return kind.drive(request, response);
}

}  // namespace

int Drive() {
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
  if (!status.ok()) Found(response, v1::Check::UNKNOWN, status.message()).IgnoreError();
  if (!response.SerializeToFileDescriptor(STDOUT_FILENO)) return 1;
  // The answer is out, and counts even if this hangs.
  const bool gone = request.settled() && response.check().result() == v1::Check::GONE;
  if (gone || request.rung() == wire::HelperRequest::FORGO) outer_parts.Release(response);
  return 0;
}

}  // namespace allstop::resources
