// The cgroups that hold those of a tree's processes that are outside its own. Each is right below
// the group that they were in, so every limit on them still holds, and their orphans can be found.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "common/os/cgroup.h"
#include "common/os/marks.h"
#include "common/os/process.h"

namespace allstop::agent {

// They are named after the tree's mark.
class Annexes {
 public:
  // Returns whether the process has been moved. One in the tree's `own` group is not.
  bool Take(const ProcessId& id, const Cgroup& own, Mark mark);

  // Finds those that an earlier keeper made, in the hierarchy of the tree's own group.
  void Recover(const Cgroup& own, Mark mark);

  std::vector<pid_t> Pids() const;

  // Returns whether each is now either removed, or left to one of the `strangers`.
  bool Remove(const std::set<ProcessId>& strangers);

 private:
  std::set<std::string> paths_;
};

}  // namespace allstop::agent
