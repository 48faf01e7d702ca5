// What a keeper accepts of an attachment. Whoever calls the job socket can affect only this part,
// and gets nothing run except as themselves.
#pragma once

#include <cstdint>

#include "allstop/internal/v1/caller.pb.h"
#include "allstop/internal/v1/keeper.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"

namespace allstop::agent {

// What the kernel says of the process that has sent an attachment.
struct Sender {
  wire::Caller caller;
  // It has the keeper's own user, as the agent has when it passes on an attachment from the API.
  bool is_agent = false;
  // As in ExecContext.
  uint64_t mount_namespace = 0;
};

// Overwrites all that must not be taken on the sender's word. A resource that cannot be followed is
// refused if a person named it, and otherwise becomes unfollowed work.
absl::Status Screen(const Sender& sender, const wire::TrackedResources& job,
                    wire::Attachment& attachment);

}  // namespace allstop::agent
