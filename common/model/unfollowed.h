// Work that a job is seen to start, and that no kind of resource can follow. It is tracked like any
// other resource, so it is on the head's record and outlasts a keeper.
#pragma once

#include <string>

#include "allstop/internal/v1/helper.pb.h"
#include "common/base/printable.h"
#include "common/base/protos.h"

namespace allstop {

// It has no launch yet. `how` follows the program's name on the receipt.
inline wire::TrackedResource UnfollowedWork(const std::string& program, const std::string& how) {
  wire::TrackedResource tracked;
  const std::string description = (program + " " + how).substr(0, 200);
  tracked.mutable_resource()->mutable_unfollowed()->set_description(Printable(description));
  tracked.add_program(program);
  tracked.mutable_exec_context()->set_directory("/");
  return tracked;
}

}  // namespace allstop
