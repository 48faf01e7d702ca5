// The streams from agents.
#pragma once

#include <string>

#include "allstop/internal/v1/link.pb.h"
#include "common/base/protos.h"
#include "head/core/state.h"
#include "head/core/types/effects.h"

namespace allstop::head {

// `caller` is the name in the agent's certificate.
void OnLinkMessage(State& state, LinkId link, const std::string& caller,
                   const wire::LinkRequest& message);

// For when a write has ended.
void AnswerHeldHellos(State& state);

void OnLinkClosed(State& state, LinkId link);

}  // namespace allstop::head
