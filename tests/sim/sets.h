// What an admin does to node sets. The head may refuse any of it.
#pragma once

#include "head/core/core.h"
#include "tests/sim/plan.h"

namespace allstop::sim {

struct World;

// Gives the head every set and node of the plan that it lacks, unless that is to stay out for now.
void DefineSets(World& world, head::Core& core);

// A hold, unless that would cut an earlier one short.
void HoldSet(World& world, const SetPlan& set, absl::Duration length);

void ChangePolicy(World& world, const SetPlan& set, const v1::FallbackPolicy& policy);

// Both are undone at `until`.
void RemoveNode(World& world, const SetPlan& set, const std::string& node, Time until);
void DeleteSet(World& world, const SetPlan& set, Time until);

}  // namespace allstop::sim
