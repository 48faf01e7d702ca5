// A cluster whose nodes a part has started is among that part's processes, and ends with them. But
// other machines can join it at any time, and once its head has gone nobody can be asked about
// those.
#pragma once

#include <string>

#include "allstop/internal/v1/helper.pb.h"
#include "allstop/internal/v1/ray.pb.h"
#include "common/base/status.h"

namespace allstop::resources {

// Whether the node is here, and was started by the part with that runtime directory.
bool IsStartedBy(const std::string& runtime_directory, const wire::RayNode& node);

// For every rung. It notes who has joined, and doubts a submission that may have reached a
// stranger.
absl::Status WatchOwnCluster(const wire::HelperRequest& request, wire::RayMemory& memory,
                             wire::HelperResponse& response);

}  // namespace allstop::resources
