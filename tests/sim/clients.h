// The people: users who run and cancel jobs, and an admin who does only what Allstop cannot.
#pragma once

#include "tests/sim/plan.h"

namespace allstop::sim {

struct World;

// Defines the node sets, and schedules the plan's requests and the admin's rounds.
void StartClients(World& world);

void CancelRunningJobs(World& world);

// An admin's hold, unless that would cut an earlier one short.
void HoldSet(World& world, const SetPlan& set, absl::Duration length);

}  // namespace allstop::sim
