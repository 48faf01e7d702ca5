// Whether a part's resources are gone.
//
// A live process can make a container again, and a hook can start anything. So the processes, the
// resources and the leftovers stand in one order, and a resource is *settled* once all that comes
// before it is gone or cannot be checked. A helper's "gone" counts only if the resource was settled
// for the whole of that helper's run.
#pragma once

#include "agent/keeper/core/ladder.h"
#include "agent/keeper/core/leftovers.h"
#include "agent/keeper/core/resource_list.h"
#include "allstop/v1/job.pb.h"
#include "common/base/status.h"

namespace allstop::agent {

// Takes in the result of the entry's run. One that has failed counts as UNKNOWN.
void RecordAnswer(ResourceEntry& entry, const absl::StatusOr<wire::HelperResponse>& answer,
                  v1::Receipt& receipt);

// Whether no resource before the leftovers can add to them any more.
bool LeftoversAreSettled(const ResourceList& list);

// Works out which resources are settled, and adds a check for each to the receipt. What it returns
// is about the resources and the leftovers alone.
Ladder::Found CheckResources(bool processes_gone, ResourceList& list, const Leftovers& leftovers,
                             v1::Receipt& receipt);

// Adds the survivors that helpers have reported.
void NameSurvivors(const ResourceList& list, v1::Receipt& receipt);

}  // namespace allstop::agent
