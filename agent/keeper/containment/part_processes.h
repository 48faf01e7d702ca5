#pragma once

#include <string>

#include "agent/keeper/containment/exempt_processes.h"
#include "agent/keeper/containment/leftover_processes.h"
#include "agent/keeper/containment/process_tree.h"
#include "agent/keeper/containment/tree_stopper.h"

namespace allstop::agent {

// All the processes that a keeper has to do with.
struct PartProcesses {
  // `cgroup` may be empty.
  explicit PartProcesses(const std::string& cgroup) : tree(cgroup, exempt) {}
  PartProcesses(const PartProcesses&) = delete;

  ExemptProcesses exempt;
  ProcessTree tree;
  TreeStopper stopper{tree, exempt};
  LeftoverProcesses leftovers{tree, exempt};
};

}  // namespace allstop::agent
