#include "agent/resources/shared/matching.h"

#include "common/model/tracked_resources.h"
#include "common/model/unmatched.h"

namespace allstop::resources {

void PresumeUnmatched(const wire::HelperRequest& request, wire::HelperResponse& response) {
  const wire::TrackedResource& tracked = request.tracked();
  if (IsNamedByHand(tracked) &&
      (request.rung() == wire::HelperRequest::ATTACH || tracked.watched())) {
    response.add_warnings(UnmatchedWarning(tracked.resource()));
  }
}

void NoteMatch(wire::HelperResponse& response) {
  EraseUnmatchedWarnings(*response.mutable_warnings());
}

bool OnlySeeksMatch(const wire::HelperRequest& request) {
  return request.rung() == wire::HelperRequest::WATCH && IsNamedByHand(request.tracked());
}

}  // namespace allstop::resources
