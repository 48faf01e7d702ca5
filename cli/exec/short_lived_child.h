#pragma once

#include <functional>

#include "common/base/status.h"

namespace allstop::cli {

// Runs `start` in a process that exits right away, so that what it starts is no descendant of this
// one: schedulers kill by walking the tree.
absl::Status InShortLivedChild(const std::function<absl::Status()>& start);

}  // namespace allstop::cli
