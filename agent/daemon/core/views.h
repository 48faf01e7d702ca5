// What can be read off the state, by the core and by those around it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/daemon/core/state.h"
#include "common/model/job_selector.h"

namespace allstop::agent {

// The cgroup below which this agent makes its own. It is named after the state id, so that no two
// agents ever share one. Empty without cgroups.
std::string CgroupRoot(const State& state);

// Where the keepers run. Empty if there are no cgroups.
inline std::string KeepersCgroup(const State& state) {
  return CgroupRoot(state).empty() ? "" : CgroupRoot(state) + "/keepers";
}
std::string JobCgroup(const std::string& root, const std::string& job_id);
std::optional<std::string> JobOfCgroup(const std::string& name);

// No other part on any node has the same.
std::string PartTag(const State& state, const std::string& job_id);

// As in KeeperSetup. No two agents on a machine have the same.
inline const std::string& GpuWatcherName(const State& state) { return state.record->state_id(); }

// The cancel's policy if there is one, and otherwise the job's.
v1::StopPolicy StopPolicyOf(const Part& part);

// The part owes a second look, and has a cancel that asks for it.
bool IsSecondLookDue(const Part& part);

bool HasWorkLeft(const Part& part);

// The head has stored its last report, and nothing is left to do.
bool IsFinished(const State& state, const Part& part);

// What peers and clients are told. "It will never start" is a promise that only a stored record
// keeps, so until there is one the part is PENDING. Nor is one gone whose second look is due.
v1::Part::Outcome OutcomeWithoutHead(const State& state, const Part& part);
wire::PartReport ReportWithoutHead(const State& state, const Part& part);

// The job's cancel, also if that still waits for a look-up. Null if memory has none.
const wire::Cancel* FindCancel(const State& state, const std::string& job_id);

// Whether the selector names this node, and a job runs on without it while its part is not gone.
bool HasLostPart(const State& state, const JobSelector& selector);

// The jobs that the selector matches, and that may be unfinished as far as this node can tell.
std::vector<std::string> SelectJobs(const State& state, const JobSelector& selector);

// How many nodes the set has, and how many of them may have a part of the job.
size_t SizeOfSet(const State& state);
size_t MostNodesOf(const State& state, const std::string& job_id);

// The parts that are not gone, and whose labels, owner and other nodes the agent has lost.
std::vector<std::string> HeaderlessJobs(const State& state);

// For a pending admission. Unset until the part's keeper has answered, or it is clear that none
// will.
std::optional<absl::Status> AdmissionResult(const State& state, const std::string& job_id);

// For a pending admission: the part that has come of it, or null.
const Part* GrantedPart(const State& state, const std::string& job_id);

// OK if the job's part takes a command that has come over ssh. Unset if the head has to grant a
// part first. The codes of the refusals are as in ExecRequest.
std::optional<absl::Status> PlaceForRemoteCommand(const State& state, const std::string& job_id);

}  // namespace allstop::agent
