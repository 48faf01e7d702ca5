// Going through all of a machine's processes while others start and exit.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/os/process.h"

namespace allstop::resources {

// Printable, and empty if there is no such process.
std::string NameOf(pid_t pid);

// If so, processes outside cannot be seen, and their pids mean something else here.
bool InPidNamespace();

// Of all processes but this one, in rising order.
absl::StatusOr<std::vector<pid_t>> OtherPids();

// Every process with the paths of its cgroups, a line each. Unlike /proc, these lists are the same
// for every account.
absl::StatusOr<std::map<pid_t, std::string>> CgroupsOfAllProcesses();

// The process that has this pid or thread id, unless all of its threads have exited.
std::optional<ProcessId> LiveProcess(pid_t pid);

// The process, and then its ancestors up to but without init.
std::vector<pid_t> LineageOf(pid_t pid);

// Calls `visit` once for each process but this one. It returns false if the process vanished before
// it had been looked at, and so may have left its files to a child. The walk goes on to those that
// have started meanwhile, until none of a round's vanishes. Returns false if it has to give up.
absl::StatusOr<bool> WalkProcesses(const std::function<bool(const ProcessId&)>& visit);

}  // namespace allstop::resources
