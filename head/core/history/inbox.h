#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "allstop/internal/v1/link.pb.h"
#include "allstop/internal/v1/part.pb.h"
#include "common/base/protos.h"
#include "head/core/history/history.h"
#include "head/core/jobs/state.h"
#include "head/core/shared/state.h"
#include "head/core/types/effects.h"

namespace allstop::head {

// Passes on what agents say about jobs. A message about an id that is not in memory waits here
// until the id has been looked up. Nothing else waits with it, so a store that hangs costs no
// lease, and delays no report about an unfinished job. Messages about one id keep their order.
//
// What waits when its stream ends is dropped. The agent's next hello says it all again, and an old
// report must not be applied on top of a newer one.
class Inbox {
 public:
  Inbox(JobState& state, const History& history) : state_(state), history_(history) {}

  // For a node that has just been welcomed.
  void OnHello(Node& node, const wire::Hello& hello);
  // For a report or an admission request.
  void OnMessage(Node& node, const wire::LinkRequest& message);
  // Answers with a renewal.
  void OnHeartbeat(Node& node, const wire::Heartbeat& heartbeat);

  // A read for these ids has ended.
  void OnRead(const std::vector<std::string>& ids);
  void Tick();

 private:
  // What waits from one stream. Each id in `by_id` is pinned.
  struct Waiting {
    std::map<std::string, std::vector<wire::LinkRequest>> by_id;
    // The ids of the hello's reports, and whether the hello named this store.
    std::set<std::string> of_hello;
    bool follows_store = false;
    // The ids whose parts are not gone, and those of them that have yet to start.
    std::set<std::string> not_gone;
    std::set<std::string> unstarted;
    // The ids whose parts have been told to stop without a look at the history.
    std::set<std::string> stopped;
    // The last heartbeat, if it is not answered yet, and how long it may wait.
    std::optional<wire::Heartbeat> heartbeat;
    AwakeTime renew_by;
  };

  // Pins the id, and returns its messages.
  std::vector<wire::LinkRequest>& Await(const Node& node, const std::string& id);
  void Defer(Node& node, const wire::PartReport& report);
  void Deliver(Node& node, Waiting& waiting, const std::string& id);
  void RenewWhenSafe(Node& node, Waiting& waiting);
  void StopUnreadLeftovers(const Node& node, Waiting& waiting);

  JobState& state_;
  const History& history_;
  std::map<LinkId, Waiting> waiting_;
};

}  // namespace allstop::head
