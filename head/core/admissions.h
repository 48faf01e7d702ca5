// Jobs whose parts begin on the nodes: through `allstop exec`, or by adoption. The first node to
// join makes the job, unless CreateJob has. Each part starts at once, without waiting for the
// others.
#pragma once

#include "head/core/state.h"

namespace allstop::head {

// Answers with an order to start, once that is stored, or with a refusal.
void OnJoin(State& state, Node& node, const wire::AdmissionRequest& join);

// The node has a part of the job. A head that lacks it, after a restore, takes it on.
void RestoreJoin(State& state, Job& job, const Node& node);

// Fails the jobs whose parts have all ended, and that have long waited for the rest.
void GiveUpOnJoins(State& state);

}  // namespace allstop::head
