// The kinds of resource. Each function runs in a process of its own, `allstop-helper drive`, and so
// may block, or hang: the keeper kills it at a deadline, and takes that for UNKNOWN, as it does an
// error. The process has the holding's account and surroundings, except for a claim, which gets the
// keeper's own.
//
// A function takes the resource to the request's rung, checks it, and fills in `response`. What it
// has put there counts even if it fails.
#pragma once

#include <string>

#include "allstop/internal/v1/helper.pb.h"
#include "common/base/printable.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/os/process.h"

namespace allstop::resources {

absl::Status DriveContainers(const wire::HelperRequest& request, wire::HelperResponse& response);
absl::Status DriveSlurmSteps(const wire::HelperRequest& request, wire::HelperResponse& response);
absl::Status DriveDeviceClaim(const wire::HelperRequest& request, wire::HelperResponse& response);
absl::Status DriveGpuClaim(const wire::HelperRequest& request, wire::HelperResponse& response);
absl::Status DriveHooks(const wire::HelperRequest& request, wire::HelperResponse& response);

// NOT_FOUND unless this process is in the mount namespace that the holding has to be checked in.
inline absl::Status CheckMountNamespace(const wire::HelperRequest& request) {
  const uint64_t inode = request.tracked().exec_context().mount_namespace();
  if (inode == 0 || IsOwnMountNamespace(inode)) return absl::OkStatus();
  return absl::NotFoundError("the job's mount namespace has ended");
}

inline absl::Status Found(wire::HelperResponse& response, v1::Check::Result result,
                          absl::string_view detail) {
  response.mutable_check()->set_result(result);
  response.mutable_check()->set_detail(Printable(detail));
  return absl::OkStatus();
}

}  // namespace allstop::resources
