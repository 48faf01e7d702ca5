#include "agent/resources/outer_parts.h"

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/model/resources.h"
#include "common/model/tracked_resources.h"
#include "common/os/files.h"
#include "common/part/enclosing_parts.h"
#include "common/part/job_socket.h"

namespace allstop::resources {

OuterParts::OuterParts(wire::HelperRequest& request)
    : request_(request), inner_(request.tracked().inner_part()) {
  const wire::TrackedResource& tracked = request.tracked();
  const std::string listed = EnvironmentOf(tracked.exec_context())[kRuntimeDirectoriesVariable];
  if (tracked.has_inner_part()) {
    // Tell has listed this part and those around it.
    runtime_directories_ = absl::StrSplit(listed, ':', absl::SkipEmpty());
    std::erase_if(runtime_directories_, [&](const auto& directory) {
      return directory == request.runtime_directory() || !Exists(directory);
    });
  } else if (NeedsFirstLook(tracked) && !IsClaim(tracked.resource())) {
    inner_.set_job_id(request.job_id());
    inner_.set_runtime_directory(request.runtime_directory());
    inner_.set_key(std::hash<std::string>()(absl::StrCat(
        tracked.exec_context().directory(), "\n",
        absl::StrJoin(EnvironmentOf(tracked.exec_context()), "\n", absl::PairFormatter("=")))));
    runtime_directories_ = EnclosingParts(request.runtime_directory(), listed);
    request.mutable_tracked()->mutable_exec_context()->add_environment(
        absl::StrCat(kRuntimeDirectoriesVariable, "=", absl::StrJoin(runtime_directories_, ":")));
  }
}

absl::Status OuterParts::Tell(const wire::HelperResponse& response, bool finished) const {
  absl::Status status;
  for (auto directory = runtime_directories_.begin(); directory != runtime_directories_.end();
       ++directory) {
    wire::Attachment attachment;
    wire::TrackedResource& tracked = *attachment.add_tracked() = request_.tracked();
    if (response.has_resource()) *tracked.mutable_resource() = response.resource();
    tracked.set_memory(response.memory());
    // When that part takes over, the job sockets within it have closed.
    tracked.mutable_exec_context()->add_environment(
        absl::StrCat(kRuntimeDirectoriesVariable, "=",
                     absl::StrJoin(directory, runtime_directories_.end(), ":")));
    *tracked.mutable_inner_part() = inner_;
    tracked.mutable_inner_part()->set_finished(finished);
    const absl::Status told = Attach(*directory, attachment);
    // An agent's keeper outlives the outer job, so a change of account need not stop the inner one.
    if (request_.standalone() || told.message() != kAnotherUsersPart) status.Update(told);
  }
  return Annotate(status, "the job around this one");
}

}  // namespace allstop::resources
