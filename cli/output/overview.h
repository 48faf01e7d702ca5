// The whole cluster on one screen.
#pragma once

#include <string>

#include "allstop/internal/v1/overview.pb.h"
#include "cli/output/terminal.h"

namespace allstop::cli {

// Long sections are cut short to fit the window, and say which command has the rest.
std::string ShowOverview(const wire::Overview& overview, Window window);

}  // namespace allstop::cli
