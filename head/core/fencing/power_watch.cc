#include "head/core/fencing/power_watch.h"

#include <algorithm>

#include "common/base/printable.h"
#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "common/model/power.h"
#include "common/model/second_look.h"
#include "head/core/fencing/trouble.h"
#include "head/core/jobs/lost_nodes.h"
#include "head/core/shared/blind_spots.h"
#include "head/core/shared/messages.h"
#include "head/core/shared/nodes.h"

namespace allstop::head {
namespace {

constexpr absl::Duration kFirstBackoff = absl::Milliseconds(100);
constexpr absl::Duration kLongestPoll = absl::Seconds(5);
constexpr absl::Duration kLongestRetry = absl::Seconds(30);
// A request that was taken is repeated if the machine is still on after this long.
constexpr absl::Duration kRepeatRequest = absl::Seconds(30);
constexpr absl::Duration kCuriosity = absl::Seconds(10);
// Servers take many minutes to boot, and a second request would start that over. A request that
// failed may have been taken all the same, so it too is not repeated at once.
constexpr int kLeasesPerReboot = 15;
constexpr int kLeasesPerFailedReboot = 1;
// A check can cost a run of the cloud's CLI for each node, so those of a larger set take turns.
constexpr size_t kMostChecked = 256;
// For the head's last answers to leave its machine.
constexpr absl::Duration kFarewell = absl::Seconds(1);

// The node that a result is about, unless it has been redefined since the call began.
Node* SubjectOf(JobState& state, const PowerCall& call, size_t index) {
  Node* node = Find(state.nodes, call.nodes[index]);
  const NodeSet* set = node == nullptr ? nullptr : SetOf(state, *node);
  const bool same = set != nullptr && set->name() == call.node_set &&
                    set->record->provider() == call.provider &&
                    node->record->instance_id() == call.instance_ids[index];
  return same ? node : nullptr;
}

// Returns whether there was a request for the node among `calls`.
bool WithdrawPowerOff(std::vector<PowerCall>& calls, const std::string& node) {
  for (auto call = calls.begin(); call != calls.end(); ++call) {
    const auto name = std::ranges::find(call->nodes, node);
    if (call->kind != PowerCall::Kind::kPowerOff || name == call->nodes.end()) continue;
    call->instance_ids.erase(call->instance_ids.begin() + (name - call->nodes.begin()));
    call->nodes.erase(name);
    if (call->nodes.empty()) calls.erase(call);
    return true;
  }
  return false;
}

bool IsRebootFence(const Node& node) {
  return node.record->fence().action() == v1::FallbackPolicy::REBOOT;
}

absl::Duration Leases(const NodeSet& set, int count) {
  return count * FromProto(set.policy().lease());
}

void SetPower(JobState& state, Node& node, v1::Node::Power power) {
  if (node.record->power() == power) return;
  node.record.Edit(state.journal).set_power(power);
}

void StoreLaunch(JobState& state, Node& node, const std::string& launch_id) {
  if (node.record->launch_id() == launch_id) return;
  node.record.Edit(state.journal).set_launch_id(launch_id);
}

}  // namespace

// Collects nodes with the same news, to make one event of them.
class PowerWatch::EventBatch {
 public:
  void Add(v1::Event::Kind kind, const Node& node, const std::string& detail) {
    nodes_[{kind, detail}].push_back(node.name());
  }

  void Flush(JobState& state, const std::string& node_set) const {
    for (const auto& [news, nodes] : nodes_) {
      AddEvent(state, {.kind = news.first,
                       .node_set = node_set,
                       .nodes = FormatHosts(nodes),
                       .detail = news.second});
    }
  }

 private:
  std::map<std::pair<v1::Event::Kind, std::string>, std::vector<std::string>> nodes_;
};

void PowerWatch::Resume() {
  for (const auto& [name, node] : state_.nodes) {
    if (!node.record->launch_id().empty()) Watch(node).launch_id = node.record->launch_id();
    if (IsRebootFence(node) && node.record->reboots() > 0) {
      Watch(node).next_request = state_.now() + Leases(*SetOf(state_, node), kLeasesPerReboot);
      continue;
    }
    if (!node.record->has_fence() || !node.record->fence().launch_id().empty()) continue;
    // The machine may have been launched anew meanwhile. The fence names no launch by which the
    // provider could tell, so the agent is given the time to call.
    Watch(node).next_request =
        state_.now() + FromProto(SetOf(state_, node)->policy().ack_timeout());
  }
}

const NodeWatch& PowerWatch::Of(const Node& node) const {
  static const auto& never_asked = *new NodeWatch();
  const NodeWatch* watch = Find(nodes_, node.name());
  return watch == nullptr ? never_asked : *watch;
}

bool PowerWatch::NeedsFence(const Node& node, v1::FallbackPolicy::Action action) const {
  if (node.record->has_fence()) {
    if (IsRebootFence(node)) return action != v1::FallbackPolicy::REBOOT;
    return node.record->fence().action() == v1::FallbackPolicy::STOP &&
           action == v1::FallbackPolicy::TERMINATE;
  }
  const power::Instance last_seen{node.record->power(), "", Of(node).still_billed};
  return !node.open_jobs.empty() || !power::FenceIsDone(last_seen, action, /*requested=*/false);
}

void PowerWatch::StartFences(NodeSet& set, const std::vector<std::string>& nodes,
                             v1::FallbackPolicy::Action action, const std::string& actor,
                             const std::string& reason) {
  AddEvent(state_,
           {.kind = v1::Event::FENCE_STARTED,
            .node_set = set.name(),
            .nodes = FormatHosts(nodes),
            .actor = actor,
            .detail = absl::StrCat(ActionName(action), reason.empty() ? "" : ": ", reason)});
  sets_[set.name()].farewell_time.reset();
  for (const std::string& name : nodes) {
    Node& node = state_.nodes.at(name);
    wire::Fence& fence = *node.record.Edit(state_.journal).mutable_fence();
    fence.Clear();
    fence.set_action(action);
    fence.set_head_boot_id(state_.settings.boot_id);
    if (actor.empty()) fence.set_launch_id(Watch(node).launch_id);
    node.record.Edit(state_.journal).set_relaunched(false);
    if (!actor.empty()) node.record.Edit(state_.journal).clear_reboots();
    Watch(node).fence_revision = state_.journal.latest();
    Watch(node).next_request = state_.now();
    LookSoon(node);

    v1::Cause cause = MakeCause(v1::Cause::FENCING, name, reason, state_.wall);
    cause.set_actor(actor);
    LoseNode(state_, node, cause);
  }
}

void PowerWatch::DropFence(Node& node, const std::string& why) {
  // An earlier event of this round may have made a request that has yet to leave.
  if (WithdrawPowerOff(state_.effects.power_calls, node.name())) Watch(node).call_time.reset();
  node.record.Edit(state_.journal).clear_fence();
  Watch(node).request_error.clear();
  node.ForgetTrouble();  // Any new fence has to wait out a delay of its own.
  AddEvent(state_, {.kind = v1::Event::FENCE_DROPPED,
                    .node_set = node.record->node_set(),
                    .nodes = node.name(),
                    .detail = why});
}

void PowerWatch::Tick(NodeSet& set) {
  PrepareOwnFence(set);
  SetWatch& watch = sets_[set.name()];
  const bool check =
      !watch.check_under_way && state_.now() >= watch.next_check && !set.nodes.empty();
  const size_t turns = (set.nodes.size() + kMostChecked - 1) / kMostChecked;
  size_t place = watch.checks;
  for (const std::string& name : set.nodes) {
    Node& node = state_.nodes.at(name);
    const bool in_turn = place++ % turns == 0;
    if (SwitchesItself(set, node)) {
      if (node.record->fence().requested() && !IsRebootFence(node) && node.open_jobs.empty() &&
          IsSilent(state_, set, node)) {
        DropFence(node, "the node has gone silent, and no part waits for a confirmation");
      }
      RequestPowerOff(set, node);
      continue;
    }
    if (check && (in_turn || !Of(node).check_error.empty()) && PowersOff(set.policy()) &&
        node.record->power() != v1::Node::TERMINATED) {
      watch.check_under_way = true;
      AddToCall(set, node, PowerCall::Kind::kCheck, set.policy().action());
    }
    if (Watch(node).call_time) continue;
    if (check || (state_.now() >= Watch(node).next_call && WantsLook(set, node))) {
      AddToCall(set, node, PowerCall::Kind::kDescribe);
    }
  }
  if (!check) return;
  watch.next_check = state_.now() + state_.settings.provider_check_interval;
  ++watch.checks;
}

void PowerWatch::OnDescribed(const PowerCall& call,
                             const std::vector<absl::StatusOr<power::Instance>>& results) {
  ALLSTOP_CHECK(results.size() == call.nodes.size());
  EventBatch events;
  for (size_t i = 0; i < results.size(); ++i) {
    const AwakeTime asked_at = EndCall(call.nodes[i], results[i].ok());
    Node* node = SubjectOf(state_, call, i);
    if (node == nullptr) continue;
    NodeSet& set = *SetOf(state_, *node);
    const std::string error = Printable(results[i].status().message());
    if (!error.empty() && Watch(*node).describe_error.empty() && node->record->has_fence()) {
      events.Add(v1::Event::FENCE_FAILED, *node, error);
    }
    Watch(*node).describe_error = error;
    if (node->trouble_since && asked_at >= *node->trouble_since) Watch(*node).answered = true;
    // Clouds stop listing an instance some time after they have called it terminated.
    const bool expired =
        absl::IsNotFound(results[i].status()) && node->record->power() == v1::Node::TERMINATED;
    if ((results[i].ok() || expired) && asked_at >= Watch(*node).questioned_at) {
      Watch(*node).questioned_at.reset();
    }
    if (results[i].ok()) {
      OnInstance(set, *node, *results[i], asked_at, events);
    } else if (node->record->has_fence() && node->record->fence().launch_id().empty()) {
      RequestPowerOff(set, *node);  // There is no launch to compare, so nothing to wait for.
    }
  }
  events.Flush(state_, call.node_set);
}

void PowerWatch::OnPowerOffRequested(const PowerCall& call,
                                     const std::vector<absl::Status>& results) {
  ALLSTOP_CHECK(results.size() == call.nodes.size());
  EventBatch events;
  for (size_t i = 0; i < results.size(); ++i) {
    EndCall(call.nodes[i], results[i].ok());
    Node* node = SubjectOf(state_, call, i);
    if (node == nullptr || node->record->fence().action() != call.action) continue;
    const std::string error = Printable(results[i].message());
    if (!error.empty() && Watch(*node).request_error.empty()) {
      events.Add(v1::Event::FENCE_FAILED, *node, error);
    }
    Watch(*node).request_error = error;
    if (IsRebootFence(*node)) {
      Watch(*node).next_request =
          state_.now() + Leases(*SetOf(state_, *node),
                                results[i].ok() ? kLeasesPerReboot : kLeasesPerFailedReboot);
    } else if (results[i].ok()) {
      Watch(*node).next_request = state_.now() + kRepeatRequest;
    }
    if (!results[i].ok()) continue;
    node->record.Edit(state_.journal).mutable_fence()->set_requested(true);
    LookSoon(*node);
  }
  events.Flush(state_, call.node_set);
}

void PowerWatch::OnChecked(const PowerCall& call, const std::vector<absl::Status>& results) {
  ALLSTOP_CHECK(results.size() == call.nodes.size());
  if (SetWatch* set = Find(sets_, call.node_set)) set->check_under_way = false;
  EventBatch events;
  for (size_t i = 0; i < results.size(); ++i) {
    Node* node = SubjectOf(state_, call, i);
    if (node == nullptr) continue;
    const std::string error = Printable(results[i].message());
    if (!error.empty() && Watch(*node).check_error.empty()) {
      events.Add(v1::Event::PROVIDER_CHECK_FAILED, *node, error);
    }
    Watch(*node).check_error = error;
  }
  events.Flush(state_, call.node_set);
}

void PowerWatch::LookSoon(const Node& node) {
  Watch(node).backoff = {};
  Watch(node).next_call = state_.now();
  Watch(node).curious_until = state_.now() + kCuriosity;
}

void PowerWatch::Question(const Node& node) {
  const NodeSet* set = SetOf(state_, node);
  if (set == nullptr || SwitchesItself(*set, node) || Watch(node).questioned_at) return;
  Watch(node).questioned_at = state_.now();
  LookSoon(node);
}

void PowerWatch::OnSignOfLife(Node& node) {
  std::optional<AwakeTime>& vetoed_at = Watch(node).vetoed_at;
  if (!vetoed_at || node.record->provider_doubted()) return;
  // What a stalled stream delivers at last can be of any age.
  if (!IsLive(state_, node)) vetoed_at = state_.now();
  // Heartbeats that were sent before a real power-off have arrived by now.
  if (state_.now() - *vetoed_at <= LiveWindow(*SetOf(state_, node))) return;
  node.record.Edit(state_.journal).set_provider_doubted(true);
  AddEvent(state_, {.kind = v1::Event::PROVIDER_CHECK_FAILED,
                    .node_set = node.record->node_set(),
                    .nodes = node.name(),
                    .detail = DescribeDoubt(node)});
}

void PowerWatch::OnTrouble(const Node& node) {
  Watch(node).answered = false;
  LookSoon(node);
}

void PowerWatch::OnNewBoot(Node& node) {
  if (node.record->has_fence() && !node.record->incarnation().boot_id().empty()) {
    DropFence(node, "the node has booted again");
  }
  StoreLaunch(state_, node, "");
  NodeWatch& watch = Watch(node);
  watch = {.call_time = watch.call_time, .check_error = watch.check_error};
}

void PowerWatch::OnOtherInstance(Node& node) {
  StoreLaunch(state_, node, "");
  NodeWatch& watch = Watch(node);
  watch = {.call_time = watch.call_time};
}

void PowerWatch::OnDefined(const NodeSet& set, bool drop_fences) {
  sets_[set.name()].next_check = state_.now();
  if (!drop_fences) return;
  for (const std::string& name : set.nodes) {
    Node& node = state_.nodes.at(name);
    Watch(node).check_error.clear();
    if (node.record->has_fence()) DropFence(node, "the fallback is now kill-jobs");
  }
}

void PowerWatch::AddToCall(const NodeSet& set, Node& node, PowerCall::Kind kind,
                           v1::FallbackPolicy::Action action) {
  std::vector<PowerCall>& calls = state_.effects.power_calls;
  auto call = std::find_if(calls.rbegin(), calls.rend(), [&](const PowerCall& other) {
    return other.kind == kind && other.action == action && other.node_set == set.name() &&
           other.provider == set.record->provider();
  });
  if (call == calls.rend()) {
    calls.push_back({kind, set.name(), set.record->provider(), action});
    call = calls.rbegin();
  }
  call->nodes.push_back(node.name());
  call->instance_ids.push_back(node.record->instance_id());
  if (kind != PowerCall::Kind::kCheck) Watch(node).call_time = state_.now();
}

// Returns when the call began.
AwakeTime PowerWatch::EndCall(const std::string& name, bool ok) {
  if (!state_.nodes.contains(name)) return -kNever;
  NodeWatch& watch = nodes_[name];
  const bool failing = !ok || !watch.request_error.empty();
  watch.backoff =
      std::clamp(2 * watch.backoff, kFirstBackoff, failing ? kLongestRetry : kLongestPoll);
  watch.next_call = state_.now() + watch.backoff;
  return std::exchange(watch.call_time, std::nullopt).value_or(-kNever);
}

// A failed node goes at once, and a healthy one when its ladders have ended.
bool PowerWatch::LaddersAllow(const Node& node) {
  const auto ended = [&](const std::string& id) {
    const v1::Part& part = state_.jobs.at(id).parts.at(node.name()).status();
    return AwaitsSecondLook(part) || IsHarmlesslyStuck(part.outcome(), part.receipt());
  };
  return node.record->has_fence() && state_.journal.Settled(Watch(node).fence_revision) &&
         (node.trouble_since || WasSeenOff(node) ||
          std::all_of(node.open_jobs.begin(), node.open_jobs.end(), ended));
}

bool PowerWatch::IsDue(const NodeSet& set, const Node& node) {
  if (!LaddersAllow(node)) return false;
  return node.name() != state_.settings.own_node ||
         (sets_[set.name()].farewell_time &&
          state_.now() - *sets_[set.name()].farewell_time >= kFarewell);
}

// The head's own node goes last, after those who wait have had their answers.
void PowerWatch::PrepareOwnFence(NodeSet& set) {
  if (!set.nodes.contains(state_.settings.own_node) || sets_[set.name()].farewell_time) return;
  Node& own = state_.nodes.at(state_.settings.own_node);
  if (!own.record->has_fence()) return;
  // Another head may have decided on the fence, about the boot that the node's agent is in.
  if (own.record->fence().head_boot_id() != state_.settings.boot_id &&
      own.record->incarnation().boot_id() != state_.settings.boot_id) {
    return DropFence(own, "the node has booted again");
  }
  const bool last = std::none_of(set.nodes.begin(), set.nodes.end(), [&](const std::string& name) {
    return name != own.name() && HasActiveFence(set, state_.nodes.at(name));
  });
  if (!last || !LaddersAllow(own)) return;
  sets_[set.name()].farewell_time = state_.now();
  state_.effects.answer_waiters = true;
  Watch(own).backoff = {};
  Watch(own).next_call = state_.now() + kFarewell;
}

bool PowerWatch::WantsLook(const NodeSet& set, const Node& node) {
  if (node.record->has_fence()) {
    // One look early on ties the fence to a launch.
    return IsDue(set, node) || state_.now() < Watch(node).curious_until || node.trouble_since;
  }
  if (node.trouble_since || node.record->provider_doubted() || Watch(node).vetoed_at ||
      Watch(node).questioned_at || node.record->power() == v1::Node::STOPPING) {
    return true;
  }
  // A later head has to know which launch has the parts.
  if (IsLive(state_, node)) {
    return !node.open_jobs.empty() && node.record->launch_id().empty() && !Watch(node).seen_live;
  }
  return !node.open_jobs.empty() || AwaitsFirstHello(node) ||
         (state_.now() < Watch(node).curious_until && !power::IsOff(node.record->power()));
}

void PowerWatch::RequestPowerOff(const NodeSet& set, Node& node) {
  if (!IsDue(set, node) || state_.now() < Watch(node).next_request ||
      node.record->provider_doubted()) {
    return;
  }
  if (IsRebootFence(node)) {
    const int reboots = node.record->reboots();
    if (reboots >= kMostReboots) return DropFence(node, DescribeRebootsInVain());
    node.record.Edit(state_.journal).set_reboots(reboots + 1);
    Watch(node).next_request = state_.now() + Leases(set, kLeasesPerReboot);
  }
  if (!SwitchesItself(set, node)) {
    AddToCall(set, node, PowerCall::Kind::kPowerOff, node.record->fence().action());
  } else if (!node.record->fence().requested()) {
    // The agent hears of it with each renewal.
    node.record.Edit(state_.journal).mutable_fence()->set_requested(true);
  }
}

// Ties the fence to the first launch that the provider names, and drops it on seeing another.
void PowerWatch::BindFence(Node& node, const power::Instance& instance) {
  const std::string& bound = node.record->fence().launch_id();
  if (instance.launch_id.empty() || instance.launch_id == bound) return;
  // Some providers name each boot. The fence then lasts, like any reboot's, until the agent calls.
  const bool rebooting = IsRebootFence(node) && state_.now() < Watch(node).next_request;
  if (bound.empty() || rebooting) {
    node.record.Edit(state_.journal).mutable_fence()->set_launch_id(instance.launch_id);
    return;
  }
  node.record.Edit(state_.journal).set_relaunched(!IsLive(state_, node));
  DropFence(node, "the instance has been launched anew");
}

void PowerWatch::OnSeenOff(NodeSet& set, Node& node, const power::Instance& instance,
                           EventBatch& events) {
  const v1::Node::Power power = instance.power;
  Watch(node).still_billed = instance.still_billed;
  const std::string word = ChoiceName(v1::Node::Power_Name(power));
  const std::string hint = node.record->has_fence() ? "" : SelfFenceHint(set, node);
  if (node.record->power() != power) events.Add(v1::Event::NODE_OFF, node, word + hint);
  SetPower(state_, node, power);
  Watch(node).vetoed_at.reset();
  // Whatever the old stream still delivers is from before the power-off.
  CloseLink(state_, node, absl::AbortedError("the provider says that the node is off"));
  if (!NeedsAdminsWord(state_, node)) {
    DeclareNodeGone(
        state_, node, v1::Part::FENCED,
        MakeCause(v1::Cause::NODE_LOST, node.name(), "the node is " + word + hint, state_.wall),
        absl::StrCat("the provider ", set.record->provider(), " confirms that the node is ", word));
  } else {
    NoteSeenOff(state_, node);
  }
  if (!node.record->has_fence()) return;
  if (!power::FenceIsDone(instance, node.record->fence().action(),
                          node.record->fence().requested())) {
    return RequestPowerOff(set, node);
  }
  node.record.Edit(state_.journal).clear_fence();
  Watch(node).request_error.clear();
}

void PowerWatch::OnInstance(NodeSet& set, Node& node, const power::Instance& instance,
                            AwakeTime asked_at, EventBatch& events) {
  // A machine that was terminated never comes back, whether or not its launch was known.
  if (node.record->power() == v1::Node::TERMINATED && instance.power != v1::Node::TERMINATED &&
      !IsLive(state_, node)) {
    node.record.Edit(state_.journal).set_relaunched(true);
  }
  if (power::IsOff(instance.power)) {
    if (IsLive(state_, node) && !Watch(node).vetoed_at) Watch(node).vetoed_at = state_.now();
    const bool vetoed =
        IsLive(state_, node) || (node.last_heard_wall && node.last_heard >= asked_at);
    if (vetoed || node.record->provider_doubted()) return;
    if (node.record->has_fence()) BindFence(node, instance);
    return OnSeenOff(set, node, instance, events);
  }

  Watch(node).vetoed_at.reset();
  // Once the agent is away, another launch may be a stranger that has taken the instance's name.
  if (IsLive(state_, node) || Watch(node).launch_id.empty())
    Watch(node).launch_id = instance.launch_id;
  if (IsLive(state_, node)) {
    Watch(node).seen_live = true;
    StoreLaunch(state_, node, instance.launch_id);
  }
  // While there was no head, the node may have powered itself off, and may now be booting.
  const bool followed =
      node.last_heard_wall || (!instance.restart_keeps_id && !node.record->launch_id().empty());
  const bool same_launch =
      followed && (instance.launch_id.empty() || instance.launch_id == Watch(node).launch_id);
  SetPower(state_, node, instance.power);
  if (instance.power == v1::Node::ON) {
    if (same_launch) Watch(node).seen_on_time = asked_at;
    if (node.record->provider_doubted()) {
      node.record.Edit(state_.journal).set_provider_doubted(false);
    }
  }
  if (node.record->has_fence()) BindFence(node, instance);
  RequestPowerOff(set, node);
}

std::string DescribeRebootsInVain() {
  return absl::StrCat("the node is not clean after ", kMostReboots,
                      " attempts to reboot it, so it is left to an admin");
}

std::string DescribeDoubt(const Node& node) {
  return absl::StrCat("the provider calls ", node.record->instance_id(),
                      " off while the agent answers; is the instance id right?");
}

}  // namespace allstop::head
