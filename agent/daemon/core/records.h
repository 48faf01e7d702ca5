// Between the state and the store, and the names that a state gives to its cgroups.
#pragma once

#include <optional>
#include <string>

#include "agent/daemon/core/state.h"

namespace allstop::agent {

// Fills an empty state. An empty store gets `new_state_id`.
absl::Status LoadRecords(State& state, const Records& records, const std::string& new_state_id);

// The head has stored its last report, and nothing is left to do.
bool IsFinished(const State& state, const Part& part);
// True if more are waiting.
bool ShelveParts(State& state);

// Stores the agent's own record, with the current lease.
void SaveAgent(State& state);
std::string PartKey(const std::string& job_id);

void SaveRoster(State& state);
void Save(State& state, Part& part);

// Named after the state id, so that no two agents ever share one. Empty without cgroups.
std::string CgroupRoot(const State& state);

// No other part on any node has the same.
std::string PartTag(const State& state, const std::string& job_id);

std::string JobCgroup(const std::string& root, const std::string& job_id);
std::optional<std::string> JobOfCgroup(const std::string& name);

}  // namespace allstop::agent
