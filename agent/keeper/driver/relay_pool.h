#pragma once

#include <set>

#include "agent/keeper/containment/exempt_processes.h"
#include "agent/keeper/driver/mount_namespaces.h"
#include "allstop/internal/v1/helper.pb.h"
#include "allstop/internal/v1/keeper.pb.h"
#include "common/base/protos.h"
#include "common/part/socket_peer.h"

namespace allstop::agent {

// Hands each connection of the part's engine socket to a helper of its own, which has the client's
// account. A job that never connects so costs no process, and a connection outlasts the keeper.
class RelayPool {
 public:
  RelayPool(const wire::KeeperSetup& setup, ExemptProcesses& exempt, MountNamespaces& mounts)
      : setup_(setup), exempt_(exempt), mounts_(mounts) {}

  // If no helper can be started, the client finds its connection closed.
  void Start(const Fd& connection, const Peer& client, const wire::TrackedResources& job);

  bool Has(const ProcessId& process) const { return relays_.contains(process); }

 private:
  const wire::KeeperSetup& setup_;
  ExemptProcesses& exempt_;
  MountNamespaces& mounts_;
  std::set<ProcessId> relays_;
};

}  // namespace allstop::agent
