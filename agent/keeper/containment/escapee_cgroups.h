// An escapee is a process of a tree that is outside the tree's cgroup. Where no subreaper would
// inherit its orphans, it is moved to a cgroup in which they can be found. That is made right below
// the group that the escapee was in, so every limit on it still holds.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "common/os/cgroup.h"
#include "common/os/marks.h"
#include "common/os/process.h"

namespace allstop::agent {

// They are named after the tree's mark, so that a later keeper can find them.
class EscapeeCgroups {
 public:
  // Returns whether the process has been moved. One in the tree's `own` group is not.
  bool Take(const ProcessId& id, const Cgroup& own, Mark mark);

  // Finds those that an earlier keeper made, in the hierarchy of the tree's own group.
  void Recover(const Cgroup& own, Mark mark);

  std::vector<pid_t> Pids() const;

  // Returns whether each is now either removed, or left to one of the `exempt` processes.
  bool Remove(const std::set<ProcessId>& exempt);

 private:
  std::set<std::string> paths_;
};

}  // namespace allstop::agent
