// What the head knows of the processes that hold a node's GPUs and belong to no job.
#pragma once

#include <string>

#include "head/core/jobs/state.h"

namespace allstop::head {

// The first few. Those that a stuck part suspects come first.
Repeated<v1::Holder> StraysOn(const JobState& state, const Node& node);

// The id of a job that a suspect stray on the node keeps from being gone, or null. The node goes on
// taking jobs, but is not reusable.
const std::string* FindJobHeldByStray(const JobState& state, const Node& node);

// Whether the part has ended by itself, and has left a suspect stray on a GPU. It is then gone, but
// has not freed its node.
bool HasLeftStray(const JobState& state, const Node& node, const v1::Part& part);

// A part that has been verified has left these, which its agent's next heartbeat will list too.
void NoteStraysLeft(Node& node, const v1::Receipt& receipt);

// Whether a suspect that a finished part has left is still on the node.
bool HasSuspectLeft(const JobState& state, const Node& node);

}  // namespace allstop::head
