// The keeper's descendants that are not the part's, and so are neither signalled nor waited for:
// its own helpers, and the shared services that the part has handed over.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "common/base/time.h"
#include "common/os/cgroup.h"
#include "common/os/process.h"

namespace allstop::agent {

class Strangers {
 public:
  // Their descendants are strangers too.
  const std::set<ProcessId>& roots() const { return roots_; }

  // For a child of this process.
  void Add(pid_t child);

  void NotePodman() { uses_podman_ = true; }

  // Takes the shared services among `candidates` out of a tree that has the processes `all`, and
  // out of its cgroup. Returns whether there were any.
  bool TakeSharedServices(const std::vector<pid_t>& candidates,
                          const std::function<std::vector<pid_t>()>& all,
                          const std::optional<Cgroup>& cgroup);

  // For when the part and its hooks have no process left, so that whoever still uses an ssh master
  // is another job. Ends those that nobody uses, and returns whether all are either gone or let go.
  bool EndIdleServices(bool kill);

 private:
  struct Master {
    ProcessId process;
    std::set<ProcessId> with_proxies;
    BootTime decide_at = kNever;
    bool ending = false;
  };

  std::set<ProcessId> roots_;
  std::vector<Master> masters_;
  bool uses_podman_ = false;
};

// Those of the processes that still exist, and all below them.
std::set<ProcessId> WithDescendants(const std::set<ProcessId>& roots);

}  // namespace allstop::agent
