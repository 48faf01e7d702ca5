// What has to be true of the state between any two events. Each failure names the rule and its
// subject.
#pragma once

#include "common/base/status.h"
#include "common/model/records.h"
#include "head/core/state.h"

namespace allstop::head {

absl::Status CheckInvariants(const State& state);

// For a state whose journal is idle: `records` are what is in memory, no more and no less.
absl::Status CheckStored(const State& state, const Records& records);

}  // namespace allstop::head
