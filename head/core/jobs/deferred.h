// Orders and confirmations that have to wait until the change behind them is stored.
#pragma once

#include "head/core/jobs/state.h"
#include "head/core/shared/state.h"

namespace allstop::head {

// The job's parts are ordered to start once every change so far is stored.
void DeferStart(JobState& state, Job& job);

// Sends what has waited for a write that is now over.
void SendDeferred(JobState& state);

// For each heartbeat. Sends some of the node's releases.
void SendReleases(JobState& state, Node& node);

}  // namespace allstop::head
