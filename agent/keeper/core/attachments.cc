#include "agent/keeper/core/attachments.h"

#include <string>
#include <utility>

#include "common/base/path.h"
#include "common/model/resources.h"
#include "common/model/tracked_resources.h"
#include "common/model/unfollowed.h"

namespace allstop::agent {
namespace {

constexpr char kConfined[] = "from another PID or user namespace";

// Nothing of the caller's exec context is kept.
wire::TrackedResource AsUnfollowed(const wire::TrackedResource& tracked) {
  const std::string& path = tracked.program(0);
  wire::TrackedResource work = UnfollowedWork(BaseName(path), kConfined);
  *work.mutable_account() = tracked.account();
  for (const wire::Launch& launch : tracked.launches()) {
    if (launch.submit_time() == 0) *work.add_launches() = launch;
  }
  if (work.launches().empty()) work.add_launches();
  return work;
}

}  // namespace

absl::Status Screen(const Sender& sender, const wire::TrackedResources& job,
                    wire::Attachment& attachment) {
  Repeated<wire::TrackedResource> accepted;
  for (wire::TrackedResource& tracked : *attachment.mutable_tracked()) {
    const bool as_the_job = sender.is_agent && !tracked.has_exec_context();
    if (as_the_job && !job.has_account()) return Refused("the part's user is not known");
    *tracked.mutable_account() = as_the_job ? job.account() : sender.caller.account();
    // Helpers run outside any container, so running a confined caller's commands would let it out.
    const bool confined = sender.caller.confined() || (as_the_job && job.confined());
    if (tracked.has_inner_part()) tracked.mutable_inner_part()->set_confined(confined);
    if (confined && tracked.has_inner_part()) {
      // Nothing is run for it, so it stays a doubt until the inner part has finished with it.
      tracked.mutable_exec_context()->Clear();
      tracked.clear_program();
    } else if (confined && !IsClaim(tracked.resource())) {
      if (IsNamedByHand(tracked)) {
        return Refused("cannot follow ", ShowResource(tracked.resource()), " ", kConfined);
      }
      tracked = AsUnfollowed(tracked);  // A shim's program has to run all the same.
      attachment.clear_spare_caller();
    } else if (tracked.has_exec_context()) {
      tracked.mutable_exec_context()->set_mount_namespace(sender.mount_namespace);
    }
    // A claim is checked with the keeper's rights, so only its name may come from the caller.
    if (IsClaim(tracked.resource())) tracked.clear_memory();
    tracked.clear_seen();
    *accepted.Add() = std::move(tracked);
  }
  *attachment.mutable_tracked() = std::move(accepted);
  return absl::OkStatus();
}

}  // namespace allstop::agent
