// Which of several heads is the one to follow. Only the leader can store an epoch, and agents are
// shown none that is not stored. So a higher epoch is a later leader's.
#pragma once

#include <cstdint>
#include <string>

#include "allstop/internal/v1/link.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/base/time.h"
#include "head/core/shared/state.h"

namespace allstop::head {

inline bool Leads(const SharedState& state) { return state.boot < state.term_end; }

// For a head that has won an election and loaded the store.
// If etcd has revoked its lease early, the last leader may renew nodes' leases for `overlap` more.
void BeginTerm(SharedState& state, const std::string& head_name, absl::Duration overlap);

int64_t ShownEpoch(const SharedState& state);

// Fails if the agent would refuse this head. Either the head has been deposed, or its store is a
// backup, and is behind. It tries to store a higher epoch, which works only in the second case.
absl::Status CatchUpWith(SharedState& state, const wire::Hello& hello);

}  // namespace allstop::head
