// Starting and cancelling parts. A job id that has a record here never starts again.
#pragma once

#include <string>
#include <vector>

#include "agent/daemon/core/state.h"
#include "agent/daemon/core/traces.h"

namespace allstop::agent {

void OnOrder(State& state, const wire::PartOrder& order);
void OnRelease(State& state, const wire::Release& release);

// A cancel from a client or a peer. The caller answers when the journal has settled.
void CancelWithoutHead(State& state, const std::string& job_id, const wire::Cancel& cancel);

// What peers and clients are told. "It will never start" is a promise that only a stored record
// keeps, so until there is one the part is PENDING.
v1::Part::Outcome OutcomeWithoutHead(const State& state, const Part& part);
wire::PartReport ReportWithoutHead(const State& state, const Part& part);

// The unfinished parts that have all of the labels.
std::vector<std::string> SelectJobs(const State& state, const StringMap& selector);

// The unfinished parts whose labels, owner and other nodes the agent has lost.
std::vector<std::string> HeaderlessJobs(const State& state);

// For use within the core.

void CancelPart(State& state, Part& part, const wire::Cancel& cancel);

// For a cancel that began on this node and ends the whole job.
void RelayUnlessTheHeadDoes(State& state, Part& part);

// Launches a pending part, if it is time.
void TryStart(State& state, Part& part);

// The part could not start, and nothing of it did.
void FailStart(State& state, Part& part, const std::string& error);

// The part's record is from an earlier boot. That proves its processes gone, and nothing else. Its
// keeper may have `noted_resources` of which no agent has heard.
void OnRebooted(State& state, Part& part, bool noted_resources);

// Makes the record of a part that has left a directory, if that says enough, and stops the part.
void RebuildRecord(State& state, const std::string& job_id, const PartTrace& trace);

// For a part of which there is only a sign that it started.
void DeclareLost(State& state, const std::string& job_id);

// Takes over and stops a part that an agent with another store left in `cgroup_root`. Unless it is
// known to have had `only_processes`, its resources stay unknown.
void AdoptOrphan(State& state, const std::string& job_id, const std::string& cgroup_root,
                 bool only_processes);

// Notes that the part's report has changed, and stores it if `durable`.
void Announce(State& state, Part& part, bool durable);

// The cancel's policy if there is one, and otherwise the job's.
v1::StopPolicy StopPolicyOf(const Part& part);

wire::Cancel HeadLost(const State& state);

}  // namespace allstop::agent
