// Work that a job is seen to start, and that no kind of resource can follow. It is tracked like any
// other resource, so it is on the head's record and outlasts a keeper.
#pragma once

#include <string>

#include "allstop/internal/v1/helper.pb.h"
#include "common/base/printable.h"
#include "common/base/protos.h"
#include "common/base/time.h"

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

// Unlike ssh, these clients tell of a lost connection with a status that a command may have too. A
// short call with that status is far more likely a test that has failed, or has started nothing.
// Behind sudo, 124 is timeout's word that it has killed the client.
inline bool MayHaveLostItsConnection(const std::string& program, int status, absl::Duration took) {
  if (program == "sudo" && status == 124) return true;
  return program != "ssh" && (status == 1 || status == 125) && took > absl::Seconds(5);
}

}  // namespace allstop
