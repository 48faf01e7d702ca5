#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "allstop/v1/node.pb.h"
#include "common/base/status.h"
#include "common/base/time.h"
#include "common/model/journal.h"
#include "common/model/power.h"
#include "head/core/jobs/state.h"
#include "head/core/shared/state.h"
#include "head/core/types/effects.h"

namespace allstop::head {

// The head's dealings with the provider about one node.
struct NodeWatch {
  // When the call that is under way began.
  std::optional<AwakeTime> call_time;
  AwakeTime next_call;
  absl::Duration backoff;
  // A node that has just dropped its stream is looked at for a while, even if it is idle.
  AwakeTime curious_until;
  // What the provider has said before this time is in question, until it answers again.
  std::optional<AwakeTime> questioned_at;
  // Whether the provider has answered since the node's trouble began.
  bool answered = false;
  // When it was last asked and called the node on, in the launch below.
  std::optional<AwakeTime> seen_on_time;
  // The launch in which the agent was last heard, as far as is known.
  std::string launch_id;
  // The provider has described it while its agent was live, though it may have named no launch.
  bool seen_live = false;
  bool still_billed = false;
  // When the provider called the node off although its stream was live.
  std::optional<AwakeTime> vetoed_at;
  // The fence is not acted on until this has settled.
  Revision fence_revision = 0;
  // The earliest time for the next request to power off.
  AwakeTime next_request;
  std::string describe_error;
  std::string request_error;
  std::string check_error;
};

// Asks providers about nodes, and drives each fence until its provider confirms it. A node has at
// most one call under way, and each request to power off follows a fresh look at the instance. A
// node without a provider is told to carry out its fence itself. A reboot ends with a new boot id.
class PowerWatch {
 public:
  explicit PowerWatch(JobState& state) : state_(state) {}

  // For nodes that have just been loaded.
  void Resume();

  const NodeWatch& Of(const Node& node) const;

  // False if the node already has such a fence, or is already that far off.
  bool NeedsFence(const Node& node, v1::FallbackPolicy::Action action) const;

  // Stores a fence for each node, and stops the jobs there.
  void StartFences(NodeSet& set, const std::vector<std::string>& nodes,
                   v1::FallbackPolicy::Action action, const std::string& actor,
                   const std::string& reason);
  void DropFence(Node& node, const std::string& why);

  // Starts the calls that are due.
  void Tick(NodeSet& set);

  // The results of a PowerCall, one for each of its nodes.
  void OnDescribed(const PowerCall& call,
                   const std::vector<absl::StatusOr<power::Instance>>& results);
  void OnPowerOffRequested(const PowerCall& call, const std::vector<absl::Status>& results);
  void OnChecked(const PowerCall& call, const std::vector<absl::Status>& results);

  // Something has happened to the node, so its backoff starts over.
  void LookSoon(const Node& node);
  // The node was last seen off, and may not be so any more.
  void Question(const Node& node);
  // The node's trouble has begun, so what the provider has said so far does not count.
  void OnTrouble(const Node& node);
  // A message from the agent may prove the provider wrong. Call it before last_heard is updated.
  void OnSignOfLife(Node& node);

  // After each of these, what the provider has said of the node is about something else.
  void OnNewBoot(Node& node);
  void OnOtherInstance(Node& node);

  // The set has been defined anew. `drop_fences` says that it no longer powers nodes off.
  void OnDefined(const NodeSet& set, bool drop_fences);
  void Forget(const Node& node) { nodes_.erase(node.name()); }
  void Forget(const NodeSet& set) { sets_.erase(set.name()); }

 private:
  class EventBatch;

  struct SetWatch {
    bool check_under_way = false;
    AwakeTime next_check;
    size_t checks = 0;
    // When those who wait were answered, ahead of the power-off of the head's own node.
    std::optional<AwakeTime> farewell_time;
  };

  NodeWatch& Watch(const Node& node) { return nodes_[node.name()]; }

  void AddToCall(const NodeSet& set, Node& node, PowerCall::Kind kind,
                 v1::FallbackPolicy::Action action = {});
  AwakeTime EndCall(const std::string& name, bool ok);
  bool LaddersAllow(const Node& node);
  bool IsDue(const NodeSet& set, const Node& node);
  void PrepareOwnFence(NodeSet& set);
  bool WantsLook(const NodeSet& set, const Node& node);
  void RequestPowerOff(const NodeSet& set, Node& node);
  void BindFence(Node& node, const power::Instance& instance);
  void OnSeenOff(NodeSet& set, Node& node, const power::Instance& instance, EventBatch& events);
  void OnInstance(NodeSet& set, Node& node, const power::Instance& instance, AwakeTime asked_at,
                  EventBatch& events);

  JobState& state_;
  std::map<std::string, NodeWatch> nodes_;
  std::map<std::string, SetWatch> sets_;
};

// What to tell an admin of a node that is past rebooting.
std::string DescribeRebootsInVain();

// What to tell an admin of a node whose provider calls it off while its agent answers.
std::string DescribeDoubt(const Node& node);

}  // namespace allstop::head
