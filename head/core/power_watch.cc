#include "head/core/power_watch.h"

#include "common/base/printable.h"
#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "head/core/fences.h"
#include "head/core/health.h"
#include "head/core/messages.h"
#include "head/core/parts.h"
#include "head/core/records.h"

namespace allstop::head {
namespace {

constexpr absl::Duration kFirstBackoff = absl::Milliseconds(100);
constexpr absl::Duration kLongestPoll = absl::Seconds(5);
constexpr absl::Duration kLongestRetry = absl::Seconds(30);
// A request that was taken is repeated if the machine is still on after this long.
constexpr absl::Duration kRepeatRequest = absl::Seconds(30);
constexpr absl::Duration kCuriosity = absl::Seconds(10);
// For the head's last answers to leave its machine.
constexpr absl::Duration kFarewell = absl::Seconds(1);

// Collects nodes with the same news, to make one event of them.
class EventBatch {
 public:
  void Add(v1::Event::Kind kind, const Node& node, const std::string& detail) {
    nodes_[{kind, detail}].push_back(node.name());
  }

  void Flush(State& state, const std::string& node_set) const {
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

void AddToCall(State& state, const NodeSet& set, Node& node, PowerCall::Kind kind,
               v1::FallbackPolicy::Action action = {}) {
  std::vector<PowerCall>& calls = state.effects.power_calls;
  auto call = std::find_if(calls.rbegin(), calls.rend(), [&](const PowerCall& other) {
    return other.kind == kind && other.action == action && other.node_set == set.name() &&
           other.provider == set.record.provider();
  });
  if (call == calls.rend()) {
    calls.push_back({kind, set.name(), set.record.provider(), action});
    call = calls.rbegin();
  }
  call->nodes.push_back(node.name());
  call->instance_ids.push_back(node.record.instance_id());
  if (kind != PowerCall::Kind::kCheck) node.power.call_time = state.now();
}

// The node that a result is about, unless it has been redefined since the call began.
Node* SubjectOf(State& state, const PowerCall& call, size_t index) {
  Node* node = Find(state.nodes, call.nodes[index]);
  const NodeSet* set = node == nullptr ? nullptr : SetOf(state, *node);
  const bool same = set != nullptr && set->name() == call.node_set &&
                    set->record.provider() == call.provider &&
                    node->record.instance_id() == call.instance_ids[index];
  return same ? node : nullptr;
}

// Returns when the call began.
AwakeTime EndCall(State& state, const std::string& name, bool ok) {
  PowerWatch& watch = NodeNamed(state, name).power;
  const bool failing = !ok || !watch.request_error.empty();
  watch.backoff =
      std::clamp(2 * watch.backoff, kFirstBackoff, failing ? kLongestRetry : kLongestPoll);
  watch.next_call = state.now() + watch.backoff;
  return std::exchange(watch.call_time, std::nullopt).value_or(-kNever);
}

// A failed node goes at once, and a healthy one when its ladders have ended.
bool LaddersAllow(const State& state, const Node& node) {
  const auto ended = [&](const std::string& id) {
    const v1::Part& part = state.jobs.at(id).parts.at(node.name()).record.part();
    return part.outcome() == v1::Part::STUCK && !MayHoldNode(part.outcome(), part.receipt());
  };
  return node.record.has_fence() && state.journal.Settled(node.power.fence_revision) &&
         (node.trouble_since || node.record.seen_off() ||
          std::all_of(node.open_jobs.begin(), node.open_jobs.end(), ended));
}

bool IsDue(const State& state, const NodeSet& set, const Node& node) {
  if (!LaddersAllow(state, node)) return false;
  return node.name() != state.settings.own_node ||
         (set.farewell_time && state.now() - *set.farewell_time >= kFarewell);
}

// The head's own node goes last, after those who wait have had their answers.
void PrepareOwnFence(State& state, NodeSet& set) {
  if (!set.nodes.contains(state.settings.own_node) || set.farewell_time) return;
  Node& own = state.nodes.at(state.settings.own_node);
  if (!own.record.has_fence()) return;
  // Another head may have decided on the fence, about the boot that the node's agent is in.
  if (own.record.fence().head_boot_id() != state.settings.boot_id &&
      own.record.incarnation().boot_id() != state.settings.boot_id) {
    return DropFence(state, own, "the node has booted again");
  }
  const bool last = std::none_of(set.nodes.begin(), set.nodes.end(), [&](const std::string& name) {
    return name != own.name() && state.nodes.at(name).record.has_fence();
  });
  if (!last || !LaddersAllow(state, own)) return;
  set.farewell_time = state.now();
  state.effects.answer_waiters = true;
  own.power.backoff = {};
  own.power.next_call = state.now() + kFarewell;
}

bool WantsLook(const State& state, const NodeSet& set, const Node& node) {
  if (node.record.has_fence()) {
    // One look early on ties the fence to a launch.
    return IsDue(state, set, node) || state.now() < node.power.curious_until || node.trouble_since;
  }
  if (node.trouble_since || node.record.provider_doubted() || node.power.vetoed_at ||
      node.record.power() == v1::Node::STOPPING) {
    return true;
  }
  if (IsLive(state, node)) return false;
  return !node.open_jobs.empty() || node.record.unaccounted() ||
         (state.now() < node.power.curious_until && !power::IsOff(node.record.power()));
}

void SetPower(State& state, Node& node, v1::Node::Power power) {
  if (node.record.power() == power) return;
  node.record.set_power(power);
  Save(state, node);
}

void RequestPowerOff(State& state, const NodeSet& set, Node& node) {
  if (IsDue(state, set, node) && state.now() >= node.power.next_request &&
      !node.record.provider_doubted()) {
    AddToCall(state, set, node, PowerCall::Kind::kPowerOff, node.record.fence().action());
  }
}

// Ties the fence to the first launch that the provider names, and drops it on seeing another.
void BindFence(State& state, Node& node, const power::Instance& instance) {
  const std::string& bound = node.record.fence().launch_id();
  if (instance.launch_id.empty() || instance.launch_id == bound) return;
  if (bound.empty()) {
    node.record.mutable_fence()->set_launch_id(instance.launch_id);
    return Save(state, node);
  }
  node.record.set_relaunched(!IsLive(state, node));
  DropFence(state, node, "the instance has been launched anew");
}

void OnSeenOff(State& state, NodeSet& set, Node& node, const power::Instance& instance,
               EventBatch& events) {
  const v1::Node::Power power = instance.power;
  node.power.still_billed = instance.still_billed;
  const std::string word = ChoiceName(v1::Node::Power_Name(power));
  if (node.record.power() != power) events.Add(v1::Event::NODE_OFF, node, word);
  SetPower(state, node, power);
  node.power.vetoed_at.reset();
  // Whatever the old stream still delivers is from before the power-off.
  CloseLink(state, node, absl::AbortedError("the provider says that the node is off"));
  if (!NeedsAdminsWord(state, node)) {
    DeclareNodeGone(
        state, node, v1::Part::FENCED,
        MakeCause(v1::Cause::NODE_LOST, node.name(), "the node is " + word, state.wall),
        absl::StrCat("the provider ", set.record.provider(), " confirms that the node is ", word));
  } else if (!node.record.seen_off()) {
    node.record.set_seen_off(true);
    Save(state, node);
  }
  if (!node.record.has_fence()) return;
  if (!power::FenceIsDone(instance, node.record.fence().action(),
                          node.record.fence().requested())) {
    return RequestPowerOff(state, set, node);
  }
  node.record.clear_fence();
  node.power.request_error.clear();
  Save(state, node);
}

void OnInstance(State& state, NodeSet& set, Node& node, const power::Instance& instance,
                AwakeTime asked_at, EventBatch& events) {
  if (power::IsOff(instance.power)) {
    if (IsLive(state, node) && !node.power.vetoed_at) node.power.vetoed_at = state.now();
    const bool vetoed =
        IsLive(state, node) || (node.last_heard_wall && node.last_heard >= asked_at);
    if (vetoed || node.record.provider_doubted()) return;
    if (node.record.has_fence()) BindFence(state, node, instance);
    return OnSeenOff(state, set, node, instance, events);
  }

  node.power.vetoed_at.reset();
  // Once the agent is away, another launch may be a stranger that has taken the instance's name.
  if (IsLive(state, node) || node.power.launch_id.empty())
    node.power.launch_id = instance.launch_id;
  const bool same_launch = instance.launch_id.empty() || instance.launch_id == node.power.launch_id;
  SetPower(state, node, instance.power);
  if (instance.power == v1::Node::ON) {
    if (same_launch) node.power.seen_on_time = asked_at;
    if (node.record.provider_doubted()) {
      node.record.set_provider_doubted(false);
      Save(state, node);
    }
  }
  if (node.record.has_fence()) BindFence(state, node, instance);
  RequestPowerOff(state, set, node);
}

}  // namespace

void WatchPower(State& state, NodeSet& set) {
  if (set.record.provider().empty()) return;
  PrepareOwnFence(state, set);
  const bool check = !set.check_under_way && state.now() >= set.next_check && !set.nodes.empty();
  for (const std::string& name : set.nodes) {
    Node& node = state.nodes.at(name);
    if (check && PowersOff(set.policy()) && node.record.power() != v1::Node::TERMINATED) {
      set.check_under_way = true;
      AddToCall(state, set, node, PowerCall::Kind::kCheck, set.policy().action());
    }
    if (node.power.call_time) continue;
    if (check || (state.now() >= node.power.next_call && WantsLook(state, set, node))) {
      AddToCall(state, set, node, PowerCall::Kind::kDescribe);
    }
  }
  if (check) set.next_check = state.now() + state.settings.provider_check_interval;
}

void LookSoon(const State& state, Node& node) {
  node.power.backoff = {};
  node.power.next_call = state.now();
  node.power.curious_until = state.now() + kCuriosity;
}

void OnSignOfLife(State& state, Node& node) {
  std::optional<AwakeTime>& vetoed_at = node.power.vetoed_at;
  if (!vetoed_at || node.record.provider_doubted()) return;
  // What a stalled stream delivers at last can be of any age.
  if (!IsLive(state, node)) vetoed_at = state.now();
  // Heartbeats that were sent before a real power-off have arrived by now.
  if (state.now() - *vetoed_at <= LiveWindow(*SetOf(state, node))) return;
  node.record.set_provider_doubted(true);
  Save(state, node);
  AddEvent(state, {.kind = v1::Event::PROVIDER_CHECK_FAILED,
                   .node_set = node.record.node_set(),
                   .nodes = node.name(),
                   .detail = ProblemOf(state, node)});
}

void OnDescribed(State& state, const PowerCall& call,
                 const std::vector<absl::StatusOr<power::Instance>>& results) {
  ALLSTOP_CHECK(results.size() == call.nodes.size());
  EventBatch events;
  for (size_t i = 0; i < results.size(); ++i) {
    const AwakeTime asked_at = EndCall(state, call.nodes[i], results[i].ok());
    Node* node = SubjectOf(state, call, i);
    if (node == nullptr) continue;
    NodeSet& set = *SetOf(state, *node);
    const std::string error = Printable(results[i].status().message());
    if (!error.empty() && node->power.describe_error.empty() && node->record.has_fence()) {
      events.Add(v1::Event::FENCE_FAILED, *node, error);
    }
    node->power.describe_error = error;
    if (node->trouble_since && asked_at >= *node->trouble_since) node->power.answered = true;
    if (results[i].ok()) {
      OnInstance(state, set, *node, *results[i], asked_at, events);
    } else if (node->record.has_fence() && node->record.fence().launch_id().empty()) {
      RequestPowerOff(state, set, *node);  // There is no launch to compare, so nothing to wait for.
    }
  }
  events.Flush(state, call.node_set);
}

void OnPowerOffRequested(State& state, const PowerCall& call,
                         const std::vector<absl::Status>& results) {
  ALLSTOP_CHECK(results.size() == call.nodes.size());
  EventBatch events;
  for (size_t i = 0; i < results.size(); ++i) {
    EndCall(state, call.nodes[i], results[i].ok());
    Node* node = SubjectOf(state, call, i);
    if (node == nullptr || node->record.fence().action() != call.action) continue;
    const std::string error = Printable(results[i].message());
    if (!error.empty() && node->power.request_error.empty()) {
      events.Add(v1::Event::FENCE_FAILED, *node, error);
    }
    node->power.request_error = error;
    if (!results[i].ok()) continue;
    node->record.mutable_fence()->set_requested(true);
    Save(state, *node);
    node->power.next_request = state.now() + kRepeatRequest;
    LookSoon(state, *node);
  }
  events.Flush(state, call.node_set);
}

void OnChecked(State& state, const PowerCall& call, const std::vector<absl::Status>& results) {
  ALLSTOP_CHECK(results.size() == call.nodes.size());
  if (NodeSet* set = Find(state.sets, call.node_set)) set->check_under_way = false;
  EventBatch events;
  for (size_t i = 0; i < results.size(); ++i) {
    Node* node = SubjectOf(state, call, i);
    if (node == nullptr) continue;
    const std::string error = Printable(results[i].message());
    if (!error.empty() && node->power.check_error.empty()) {
      events.Add(v1::Event::PROVIDER_CHECK_FAILED, *node, error);
    }
    node->power.check_error = error;
  }
  events.Flush(state, call.node_set);
}

}  // namespace allstop::head
