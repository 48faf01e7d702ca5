#include "agent/helper/outer_parts.h"

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/jobs/resources.h"
#include "common/os/files.h"
#include "common/part/door.h"
#include "common/part/outer_doors.h"

namespace allstop::helper {

OuterParts::OuterParts(wire::HelperRequest& request)
    : request_(request), inner_(request.holding().inner_part()) {
  const wire::Holding& holding = request.holding();
  const std::string listed = EnvironmentOf(holding.surroundings())[kDoorsVariable];
  if (holding.has_inner_part()) {
    // Tell has listed this part and those around it.
    doors_ = absl::StrSplit(listed, ':', absl::SkipEmpty());
    std::erase_if(doors_, [&](const auto& door) {
      return door == request.door_directory() || !Exists(door);
    });
  } else if (request.standalone() && IsNamedByHand(holding) && !IsClaim(holding.resource())) {
    inner_.set_job_id(request.job_id());
    inner_.set_door_directory(request.door_directory());
    inner_.set_key(std::hash<std::string>()(absl::StrCat(
        holding.surroundings().directory(), "\n",
        absl::StrJoin(EnvironmentOf(holding.surroundings()), "\n", absl::PairFormatter("=")))));
    doors_ = DoorsAround(request.door_directory(), listed);
    request.mutable_holding()->mutable_surroundings()->add_environment(
        absl::StrCat(kDoorsVariable, "=", absl::StrJoin(doors_, ":")));
  }
}

absl::Status OuterParts::Tell(const wire::HelperResponse& response, bool finished) const {
  absl::Status status;
  for (auto door = doors_.begin(); door != doors_.end(); ++door) {
    wire::Attachment attachment;
    wire::Holding& holding = *attachment.add_holdings() = request_.holding();
    if (response.has_resource()) *holding.mutable_resource() = response.resource();
    holding.set_memory(response.memory());
    // When that part takes over, the doors within it have closed.
    holding.mutable_surroundings()->add_environment(
        absl::StrCat(kDoorsVariable, "=", absl::StrJoin(door, doors_.end(), ":")));
    *holding.mutable_inner_part() = inner_;
    holding.mutable_inner_part()->set_finished(finished);
    status.Update(Attach(*door, attachment));
  }
  return Annotate(status, "the job around this one");
}

}  // namespace allstop::helper
