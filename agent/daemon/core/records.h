// Between the state and the live records of the store.
#pragma once

#include <string>

#include "agent/daemon/core/state.h"

namespace allstop::agent {

// What a new store begins with.
Changes NewRecords(const Settings& settings, const std::string& state_id);

absl::StatusOr<State> LoadRecords(Settings settings, const Records& records);

// Puts the part with this record into memory, unless the job has one there. It stores nothing.
Part& InsertPart(State& state, wire::AgentPartRecord record);

inline wire::AgentPartRecord& Edit(State& state, Part& part) {
  return part.record.Edit(state.journal);
}

// The head is to be told of the part's report again, and to release it anew.
void Announce(State& state, Part& part);

// Also brings the record's copy of the lease up to date.
wire::AgentRecord& EditAgentRecord(State& state);

}  // namespace allstop::agent
