// When agents miss their deadlines, and what the set's policy does about it.
#pragma once

#include "head/core/state.h"

namespace allstop::head {

// Both are for each tick.
void ForgetOldFences(State& state);
void ApplyFallback(State& state, NodeSet& set);

}  // namespace allstop::head
