// The agent's share in what common/model/second_look.h describes. A part's keeper is long gone by
// then, so the agent has the helper repeat the keeper's last check of the strays.
#pragma once

#include <string>

#include "agent/daemon/core/state.h"
#include "allstop/internal/v1/helper.pb.h"

namespace allstop::agent {

// For a part that has just been found gone, with the last status of its keeper if it had one.
void OweSecondLook(State& state, Part& part, const wire::KeeperStatus& status = {});

// For a part that has been loaded, or has got a cancel.
void ActivateSecondLook(State& state, const Part& part);

// Orders the next look, if it is time. The looks go on for as long as one leaves a doubt.
void AdvanceSecondLook(State& state, Part& part);

void OnSecondLook(State& state, const std::string& job_id,
                  const absl::StatusOr<wire::HelperResponse>& answer);

// The head has no more use for it.
void ForgoSecondLook(State& state, Part& part);

}  // namespace allstop::agent
