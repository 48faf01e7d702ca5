// What a set's fallback does, in words for an admin.
#pragma once

#include <string>

#include "allstop/v1/node.pb.h"
#include "common/base/protos.h"

namespace allstop {

// A clause about one node, such as "kills its jobs after 1m9s and then powers itself off".
std::string DescribeHeadLoss(const v1::FallbackPolicy& policy);

// One sentence on what is and is not protected, given what Diagnose has found.
std::string DescribeProtection(const v1::NodeSet& set, const Repeated<v1::Finding>& findings);

}  // namespace allstop
