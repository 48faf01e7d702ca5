#include "cli/commands/inner_run.h"

#include "common/model/unfollowed.h"
#include "common/os/files.h"
#include "common/os/system.h"
#include "common/part/enclosing_parts.h"
#include "common/part/job_socket.h"

namespace allstop::cli {

InnerRun::InnerRun()
    : parts_(EnclosingParts("", GetEnv(kRuntimeDirectoriesVariable))), launch_id_(NewLaunchId()) {
  // An environment can outlast its job, as in a tmux server.
  std::erase_if(parts_, [](const std::string& directory) { return !Exists(directory); });
}

absl::Status InnerRun::Begin() const {
  wire::Attachment attachment;
  wire::TrackedResource& tracked = *attachment.add_tracked() =
      UnfollowedWork("allstop", "run, whose job was not seen to end");
  tracked.add_launches()->set_id(launch_id_);
  for (const std::string& part : parts_) {
    if (const absl::Status status = Attach(part, attachment); !status.ok()) {
      End();
      return Annotate(status, "cannot tell the job around this command");
    }
  }
  return absl::OkStatus();
}

void InnerRun::End() const {
  wire::Attachment attachment;
  attachment.set_returned_launch(launch_id_);
  for (const std::string& part : parts_) Attach(part, attachment).IgnoreError();
}

void InnerRun::HandOver(const std::string& job_id) const {
  wire::Attachment attachment;
  attachment.add_handed_over("allstop run --detach, as " + job_id);
  for (const std::string& part : parts_) Attach(part, attachment).IgnoreError();
}

}  // namespace allstop::cli
