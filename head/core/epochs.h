// Which of several heads is the one to follow. Only the leader can store an epoch, and agents are
// shown none that is not stored. So a higher epoch is a later leader's.
#pragma once

#include <string>

#include "head/core/state.h"

namespace allstop::head {

inline bool Leads(const State& state) { return state.boot < state.term_end; }

// For a head that has won an election and loaded the store.
// If etcd has revoked its lease early, the last leader may renew nodes' leases for `overlap` more.
void BeginTerm(State& state, const std::string& head_name, absl::Duration overlap);

int64_t ShownEpoch(const State& state);

// Fails if the agent would refuse this head. Either the head has been deposed, or its store is a
// backup, and is behind. It tries to store a higher epoch, which works only in the second case.
absl::Status CatchUpWith(State& state, const wire::Hello& hello);

}  // namespace allstop::head
