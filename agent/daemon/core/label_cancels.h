// Cancels by label that are made without the head.
//
// The head may have accepted a job whose order to start has yet to arrive, and no search of the
// agents can find that. So each agent keeps the cancel, and applies it to every start until a head
// has caught up with it.
#pragma once

#include "agent/daemon/core/state.h"
#include "allstop/internal/v1/part.pb.h"
#include "allstop/internal/v1/peer.pb.h"
#include "common/base/status.h"
#include "common/base/time.h"

namespace allstop::agent {

// Fails if the cancel is malformed, or there is no room for it.
absl::Status KeepLabelCancel(State& state, const wire::LabelCancel& cancel);

// Whether the order is to start a job that the cancel is for.
bool Matches(const wire::LabelCancel& cancel, const wire::PartOrder& order);

// Null unless the order matches a cancel that is kept.
const wire::Cancel* LabelCancelFor(const State& state, const wire::PartOrder& order);

// For a renewal that is not part of a welcome. The stream is ordered, so every start that the head
// had accepted when the heartbeat left at `echo` has arrived.
void ForgetLabelCancels(State& state, BootTime echo);

}  // namespace allstop::agent
