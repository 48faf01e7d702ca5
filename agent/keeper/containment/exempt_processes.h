// The keeper's descendants that are not the part's, and so are neither signalled nor waited for:
// its own helpers, and the shared services that the part has handed over.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "agent/keeper/core/service_ending.h"
#include "common/os/cgroup.h"
#include "common/os/process.h"

namespace allstop::agent {

class ExemptProcesses {
 public:
  // Their descendants are exempt too.
  const std::set<ProcessId>& roots() const { return roots_; }

  // For a child of this process.
  void Add(const ProcessId& child);

  // The part uses a tool that is known to start shared services, so less proof is asked of them.
  void ExpectSharedServices() { expects_services_ = true; }

  // The part's containers are to outlive it.
  void HandOverContainers() { expects_services_ = hands_over_containers_ = true; }

  // Takes the shared services among `candidates` out of a tree that has the processes `all`, and
  // out of its cgroup. Returns whether there were any.
  bool TakeSharedServices(const std::vector<pid_t>& candidates,
                          const std::function<std::vector<pid_t>()>& all,
                          const std::optional<Cgroup>& cgroup);

  // For a keeper's successor, which nothing else leads to them.
  std::set<ProcessId> SshMasters() const;
  void TakeOverSshMaster(const ProcessId& master);

  // Takes each ssh master one step along its ServiceEnding. Returns whether all are now either gone
  // or let go.
  bool EndIdleServices(bool kill);

 private:
  struct Master {
    ProcessId process;
    std::set<ProcessId> with_proxies;
    ServiceEnding ending;
  };

  std::set<ProcessId> roots_;
  std::vector<Master> masters_;
  bool expects_services_ = false;
  bool hands_over_containers_ = false;
};

}  // namespace allstop::agent
