#pragma once

#include <sys/types.h>

#include "allstop/internal/v1/devices.pb.h"
#include "allstop/v1/resource.pb.h"
#include "common/base/protos.h"

namespace allstop::resources {

using SearchedParts = Repeated<wire::HolderSearch::Part>;

// A blind spot of a listing.
inline constexpr char kInPidNamespace[] = "processes outside this PID namespace cannot be seen";

// All that `allstop who` says of a process but for its device, such as which of `parts` it is in.
v1::Holder DescribeHolder(pid_t pid, const SearchedParts& parts);

}  // namespace allstop::resources
