#include "agent/helper/outer_parts.h"

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "agent/shims/search_path.h"
#include "common/jobs/resources.h"
#include "common/os/files.h"
#include "common/part/door.h"

namespace allstop::helper {

OuterParts::OuterParts(wire::HelperRequest& request) : request_(request) {
  const wire::Holding& holding = request.holding();
  const bool own = request.standalone() && IsNamedByHand(holding) && !IsClaim(holding.resource());
  if (!own && !holding.has_inner_part()) return;
  // The variable may have come from another machine, or outlived its part.
  const auto is_no_outer_part = [&](const std::string& door) {
    return door == request.door_directory() || !Exists(door);
  };
  Environment environment = EnvironmentOf(holding.surroundings());
  doors_ = absl::StrSplit(environment[kDoorsVariable], ':', absl::SkipEmpty());
  if (own && std::ranges::all_of(doors_, is_no_outer_part)) {
    doors_ = shims::DoorsOnPath();
    request.mutable_holding()->mutable_surroundings()->add_environment(
        absl::StrCat(kDoorsVariable, "=", absl::StrJoin(doors_, ":")));
  }
  std::erase_if(doors_, is_no_outer_part);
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
    wire::InnerPart& inner = *holding.mutable_inner_part();
    if (!request_.holding().has_inner_part()) {
      inner.set_job_id(request_.job_id());
      inner.set_door_directory(request_.door_directory());
    }
    inner.set_finished(finished);
    status.Update(Attach(*door, attachment));
  }
  return Annotate(status, "the job around this one");
}

}  // namespace allstop::helper
