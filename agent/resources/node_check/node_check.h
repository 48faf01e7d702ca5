#pragma once

#include "allstop/internal/v1/node_check.pb.h"
#include "common/base/protos.h"

namespace allstop::resources {

// The work of `allstop check`. It may leave a thread behind that hangs in a driver, with standard
// output diverted.
wire::NodeCheckReport RunNodeCheck(const wire::NodeCheck& check);

}  // namespace allstop::resources
