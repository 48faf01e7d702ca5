#include "agent/helper/outer_parts.h"

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/model/resources.h"
#include "common/os/files.h"
#include "common/part/enclosing_parts.h"
#include "common/part/job_socket.h"

namespace allstop::helper {

OuterParts::OuterParts(wire::HelperRequest& request)
    : request_(request), inner_(request.tracked().inner_part()) {
  const wire::TrackedResource& holding = request.tracked();
  const std::string listed = EnvironmentOf(holding.exec_context())[kRuntimeDirectoriesVariable];
  if (holding.has_inner_part()) {
    // Tell has listed this part and those around it.
    doors_ = absl::StrSplit(listed, ':', absl::SkipEmpty());
    std::erase_if(doors_, [&](const auto& door) {
      return door == request.runtime_directory() || !Exists(door);
    });
  } else if (request.standalone() && IsNamedByHand(holding) && !IsClaim(holding.resource())) {
    inner_.set_job_id(request.job_id());
    inner_.set_runtime_directory(request.runtime_directory());
    inner_.set_key(std::hash<std::string>()(absl::StrCat(
        holding.exec_context().directory(), "\n",
        absl::StrJoin(EnvironmentOf(holding.exec_context()), "\n", absl::PairFormatter("=")))));
    doors_ = EnclosingParts(request.runtime_directory(), listed);
    request.mutable_tracked()->mutable_exec_context()->add_environment(
        absl::StrCat(kRuntimeDirectoriesVariable, "=", absl::StrJoin(doors_, ":")));
  }
}

absl::Status OuterParts::Tell(const wire::HelperResponse& response, bool finished) const {
  absl::Status status;
  for (auto door = doors_.begin(); door != doors_.end(); ++door) {
    wire::Attachment attachment;
    wire::TrackedResource& holding = *attachment.add_tracked() = request_.tracked();
    if (response.has_resource()) *holding.mutable_resource() = response.resource();
    holding.set_memory(response.memory());
    // When that part takes over, the doors within it have closed.
    holding.mutable_exec_context()->add_environment(
        absl::StrCat(kRuntimeDirectoriesVariable, "=", absl::StrJoin(door, doors_.end(), ":")));
    *holding.mutable_inner_part() = inner_;
    holding.mutable_inner_part()->set_finished(finished);
    status.Update(Attach(*door, attachment));
  }
  return Annotate(status, "the job around this one");
}

}  // namespace allstop::helper
