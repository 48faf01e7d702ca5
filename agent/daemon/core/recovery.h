// Parts from before this agent's start, with or without a record.
#pragma once

#include <string>

#include "agent/daemon/core/state.h"
#include "agent/daemon/core/traces.h"

namespace allstop::agent {

inline constexpr char kRecordLost[] = "the agent has lost its record of what the part holds";
inline constexpr char kRebootEndedAll[] = "the node has rebooted, which ended every process";

// As Core::Recover.
void Recover(State& state, const Traces& traces);

// The part's record is from an earlier boot. That proves its processes gone, and nothing else. Its
// keeper may have `noted_resources` of which no agent has heard.
void OnRebooted(State& state, Part& part, bool noted_resources);

// Having no record proves nothing about a part that may have been given to another life of the
// node: this machine before its state was lost, or one that still runs somewhere under the same
// name. Such a part is STUCK until an admin settles it. If it was `never_seen` to hold anything
// that can have lasted, that doubt does not count against the node.
void DeclareUnknowable(State& state, Part& part, const std::string& why, bool never_seen = false);

// Takes over and stops a part that an agent with another store left in `cgroup_root`. Its resources
// stay unknown, since the job may have given its old keeper some that no agent has heard of. If
// the head has `never_seen` any, that doubt does not count against the node.
void TakeOverOrphan(State& state, const std::string& job_id, const std::string& cgroup_root,
                    bool never_seen);

}  // namespace allstop::agent
