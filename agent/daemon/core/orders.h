// The head's orders, and cancels without the head. Either may name a job that is not in memory, and
// is then deferred until the store has said whether that job is in the history.
#pragma once

#include <string>

#include "agent/daemon/core/state.h"

namespace allstop::agent {

void OnOrder(State& state, const wire::PartOrder& order);
void OnRelease(State& state, const wire::Release& release);
void CancelWithoutHead(State& state, const std::string& job_id, const wire::Cancel& cancel);

// As Core's method.
absl::Status CancelByLabel(State& state, const wire::LabelCancel& cancel);

// Handles the events whose look-ups have ended. For each round of events.
void HandleDeferred(State& state);

// For when the stream ends. The next hello would not list such a part, so the head could neither
// stop nor recover it. The next welcome repeats the starts that are still wanted.
void DropDeferredStarts(State& state);

}  // namespace allstop::agent
