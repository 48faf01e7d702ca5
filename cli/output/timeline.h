#pragma once

#include <string>

#include "allstop/v1/job.pb.h"

namespace allstop::cli {

// What happened between the signal and the end, for people. Nodes on which the same happened share
// their lines. Empty if no part has needed the ladder.
std::string Timeline(const v1::Job& job);

}  // namespace allstop::cli
