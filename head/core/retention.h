#pragma once

#include "head/core/state.h"

namespace allstop::head {

// For each tick. Final jobs are shelved. One that ended longer ago than the retention keeps only
// what says how it ended, so its id stays taken, and a late cancel or wait still gets the truth.
// Expired tokens are dropped.
void Retire(State& state);

}  // namespace allstop::head
