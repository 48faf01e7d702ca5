// Stopping and killing all that is below a process, where there is no cgroup to do it.
#pragma once

#include <functional>
#include <set>
#include <vector>

#include "common/base/time.h"
#include "common/os/process.h"

namespace allstop {

// Whether `test` holds for the process, or for one of its ancestors.
bool AnyInLineage(pid_t pid, const std::function<bool(const ProcessId&)>& test);

// Whether this process is `root` or one of its descendants.
bool CallerIsBelow(pid_t root);

// Stops a subreaper, unless it is this process, and its descendants but for `except` and theirs.
// Returns those descendants. A fork storm replaces each process that is killed, as soon as its
// place under the user's limit is free, but a stopped one keeps that place and leaves the
// processor.
std::set<ProcessId> StopDescendants(const ProcessId& subreaper, const std::set<ProcessId>& except);

// Whether /proc is mounted with hidepid. It then leaves out the processes of other accounts, and
// this account's private ones, such as ssh-agent and whatever has run a set-user-ID program.
bool ProcHidesProcesses();

// Whether there is such a process.
bool IsHidden(pid_t pid);

// A walk misses these, and all below them.
std::vector<pid_t> HiddenChildrenOf(pid_t parent, const std::set<ProcessId>& except);

// Sends them `signals`, and returns how many got them.
int SignalHiddenChildren(const ProcessId& parent, const std::vector<int>& signals,
                         const std::set<ProcessId>& except);

// One sweep of SIGKILL below a subreaper, leaving out `except` with their descendants. What slips
// past becomes the subreaper's child, for the next sweep.
void KillDescendants(const ProcessId& subreaper, const std::set<ProcessId>& except = {});

// Whether every child of a subreaper is dead or among `except`, which proves that it has no other
// live descendant. It takes no reaping, which a debugger can prevent.
bool HasOnlyDeadChildren(pid_t subreaper, const std::set<ProcessId>& except = {});

// Stops `root` and kills its descendants. Once it has returned true, none is left, and killing
// `root` lets no orphan go. Otherwise `root` runs on. A tree that the caller is in is left alone.
bool EmptyTree(const ProcessId& root, BootTime deadline);

}  // namespace allstop
