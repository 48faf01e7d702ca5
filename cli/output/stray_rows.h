#pragma once

#include <vector>

#include "allstop/v1/resource.pb.h"
#include "cli/output/terminal.h"

namespace allstop::cli {

// A line for each of the first few, suspects first. Each stray has to name its node.
void AddStrayRows(std::vector<v1::Holder> strays, std::vector<Row>& rows);

}  // namespace allstop::cli
