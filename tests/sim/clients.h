// The people: users who run and cancel jobs, and an admin who does only what Allstop cannot.
#pragma once

namespace allstop::sim {

struct World;

// Defines the node sets, and schedules the plan's requests and the admin's rounds.
void StartClients(World& world);

void CancelRunningJobs(World& world);

}  // namespace allstop::sim
