#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "agent/keeper/core/notices.h"
#include "agent/keeper/core/resource_list.h"
#include "allstop/internal/v1/caller.pb.h"
#include "allstop/internal/v1/keeper.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"
#include "common/base/time.h"

namespace allstop::agent {

// Names one connection to the job socket.
using ConnectionId = int64_t;

struct Reply {
  ConnectionId connection;
  // Unset for a reminder that the answer is still to come.
  std::optional<absl::Status> answer;
  // For a notice.
  std::optional<v1::SignalJobResponse::Result> signalled;
};

// A shim makes its resource, and a reaper starts its command, as soon as the keeper says yes. So
// each answer waits until a later keeper, and if need be the head, would know of what follows.
class DeferredAnswers {
 public:
  // The part, as far as the answers depend on it.
  struct Situation {
    const wire::KeeperSetup& setup;
    const ResourceList& resources;
    const Notices& notices;
    const v1::Receipt& receipt;
    // The status and the record of the resources are both saved.
    bool on_disk;
    // The head knows that the part reaches beyond the node.
    bool off_node_noted;
    bool ending;
  };

  // It replaces the connection's earlier request.
  void Add(ConnectionId connection, wire::JobSocketRequest request);
  void Drop(ConnectionId connection) { waiting_.erase(connection); }

  std::vector<Reply> TakeDue(BootTime now, const Situation& part);

  bool AwaitHead() const;
  BootTime wake_at() const;

 private:
  struct Waiting {
    wire::JobSocketRequest request;
    BootTime disk_deadline = kNever;
    // Set while it waits for the head: when to say so again.
    BootTime remind_at = kNever;
  };

  static std::optional<absl::Status> Decide(BootTime now, const Situation& part, Waiting& waiting);
  static std::optional<absl::Status> DecideOffNode(BootTime now, const Situation& part,
                                                   Waiting& waiting);

  std::map<ConnectionId, Waiting> waiting_;
};

}  // namespace allstop::agent
