#pragma once

#include <string>

#include "allstop/v1/node.pb.h"
#include "common/base/protos.h"

namespace allstop::cli {

// Nodes that are alike share a line.
std::string NodeTable(const Repeated<v1::Node>& nodes);

// One word, such as "ready" or "drained".
std::string NodeCondition(const v1::Node& node);

}  // namespace allstop::cli
