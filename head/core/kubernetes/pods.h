// Accounts for each pod of a Kubernetes workload. A pod's record also goes when its deletion is
// forced or its node is given up, and neither stops anything, so an empty list is not evidence by
// itself.
#pragma once

#include "allstop/internal/v1/head_store.pb.h"
#include "common/base/protos.h"
#include "head/core/types/kubernetes.h"

namespace allstop::head {

// Adds the pods that are listed, and either strikes off or doubts those that have ended. `pinned`
// says that the workload is given with its uid. Returns whether there is anything new to store.
bool AccountForPods(wire::PodsSeen& known, const WorkloadSnapshot& seen, bool pinned);

// For the entry of a workload that is given by its name alone, as it goes into a backup.
void NoteBackedUp(wire::PodsSeen& known);

}  // namespace allstop::head
