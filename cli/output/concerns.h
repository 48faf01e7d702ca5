// What in a cluster will not mend by itself.
#pragma once

#include <string>
#include <vector>

#include "allstop/internal/v1/overview.pb.h"
#include "common/base/protos.h"

namespace allstop::cli {

// One line for each, with the command that helps. The gravest come first.
std::vector<std::string> FindConcerns(const wire::Overview& overview);

}  // namespace allstop::cli
