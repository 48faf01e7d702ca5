#pragma once

#include <string>
#include <vector>

#include "agent/keeper/containment/exempt_processes.h"
#include "agent/keeper/containment/launcher_watch.h"
#include "agent/keeper/containment/leftover_processes.h"
#include "agent/keeper/containment/part_signaller.h"
#include "agent/keeper/containment/process_tree.h"
#include "agent/keeper/containment/remote_commands.h"
#include "agent/keeper/containment/tree_stopper.h"

namespace allstop::agent {

// All the processes that a keeper has to do with.
struct PartProcesses {
  // `cgroup` may be empty. Each of a part's keepers has to give the same `mark`.
  PartProcesses(const std::string& cgroup, Mark mark) : tree(cgroup, exempt, mark) {}
  PartProcesses(const PartProcesses&) = delete;

  // Those of `tree` and `remote`, sorted.
  std::vector<pid_t> Pids();

  // Their stoppers.
  PartSignaller::Trees Trees();

  // `policy` is for the polite signal.
  ProcessReport Do(const ProcessTask& task, const v1::StopPolicy& policy);

  ExemptProcesses exempt;
  ProcessTree tree;
  TreeStopper stopper{tree, exempt};
  RemoteCommands remote{exempt};
  LeftoverProcesses leftovers{tree, exempt};
  PartSignaller signaller;
  LauncherWatch launchers;
};

}  // namespace allstop::agent
