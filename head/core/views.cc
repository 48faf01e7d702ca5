#include "head/core/views.h"

#include "common/base/find.h"
#include "common/model/outcome.h"
#include "common/model/power.h"
#include "head/core/fencing/power_watch.h"
#include "head/core/fencing/trouble.h"
#include "head/core/jobs/job.h"
#include "head/core/jobs/life_cycle.h"
#include "head/core/jobs/placement.h"
#include "head/core/jobs/strays.h"
#include "head/core/shared/blind_spots.h"
#include "head/core/shared/drains.h"
#include "head/core/shared/nodes.h"
#include "head/core/types/paginate.h"

namespace allstop::head {
namespace {

// Of the strays and the ids of unfinished jobs, in one answer about nodes.
constexpr size_t kListBytes = size_t{3} << 20;

// Looks at each set once.
class Outlooks {
 public:
  explicit Outlooks(const State& state) : state_(state) {}

  const SetOutlook& For(const Node& node) {
    const NodeSet* set = SetOf(state_, node);
    const auto [entry, added] = known_.try_emplace(set);
    if (added && set != nullptr) entry->second = OutlookOf(state_, *set);
    return entry->second;
  }

 private:
  const State& state_;
  std::map<const NodeSet*, SetOutlook> known_;
};

// A stored ON is only a memory once the agent is away and no provider is there to ask.
v1::Node::Power PowerOf(const State& state, const Node& node) {
  const NodeSet* set = SetOf(state, node);
  const bool known = IsLive(state, node) || (set != nullptr && !SwitchesItself(*set, node) &&
                                             state.power.Of(node).describe_error.empty());
  return known || node.record->power() != v1::Node::ON ? node.record->power()
                                                       : v1::Node::POWER_UNSPECIFIED;
}

// Empty if all is well.
std::string ProblemOf(const State& state, const Node& node) {
  const NodeWatch& watch = state.power.Of(node);
  const NodeSet* set = SetOf(state, node);
  if (!node.refusal.empty()) return node.refusal;
  if (set == nullptr) return "in no node set";
  if (node.record->provider_doubted()) return DescribeDoubt(node);
  if (!watch.request_error.empty()) return "cannot power off: " + watch.request_error;
  if (!watch.describe_error.empty()) return "cannot ask the provider: " + watch.describe_error;
  if (node.record->relaunched()) return "launched anew; waiting for its agent";
  if (set->fence_blocked && node.trouble_since) {
    return "fencing is suspended, after too many fences or a restore; see `allstop resume-fencing`";
  }
  if (WasSeenOff(node)) {
    return "may have left work elsewhere; start its agent, or see `allstop node confirm-off`";
  }
  if (IsPastRebooting(*set, node) && node.trouble_since) return DescribeRebootsInVain();
  if (node.record->has_fence() && !AwaitsFence(state, node, {})) {
    return "told to power itself off, which no provider can confirm; see `allstop node "
           "confirm-off`";
  }
  const std::string hint = SelfFenceHint(*set, node);
  if (power::IsOff(node.record->power())) return hint.empty() ? "" : "off" + hint;
  if (node.record->shutting_down()) return node.link == 0 ? "it has shut down" : "shutting down";
  if (node.link == 0) return "no agent is connected" + hint;
  if (!IsLive(state, node)) return "the agent is silent";
  if (node.heartbeat.preempted()) return "the cloud has announced a preemption";
  for (const auto& [id, leftover] : node.leftovers) {
    if (!leftover.untracked || !leftover.beyond_checking) continue;
    return absl::StrCat(
        "it may hold a part of a forgotten job; make sure that it is gone, and run ",
        "`allstop confirm-gone ", id, " --reason TEXT`");
  }
  if (IsQuarantined(state, node)) return "quarantined until what is stuck there is gone";
  if (!node.heartbeat.store_error().empty()) return StoreProblem(node);
  if (const std::string* id = FindJobHeldByStray(state, node)) {
    return absl::StrCat(
        "not reusable until the stray is gone; end it with `allstop free`, or, if it ",
        "is not the job's, run `allstop confirm-gone ", *id, " --reason TEXT`");
  }
  if (!watch.check_error.empty()) return "the provider check failed: " + watch.check_error;
  return node.record->has_drain() ? DescribeDrain(node) : "";
}

// A job that waits only for such nodes shows them as parts, so that its answer says what is
// missing.
void AddUnheardNodes(const State& state, const Job& job, v1::Job& view) {
  if (!view.has_cause() || !state.awaiting_nodes_since.contains(job.id())) return;
  // They have been silent since the head's start.
  const bool overdue =
      state.now() >= FromProto(state.sets.at(view.node_set()).policy().ack_timeout());
  for (const Node* node : NodesThatMayHaveUnknownParts(state, job)) {
    // A part that is gone may have been followed by one for remote commands.
    const Part* earlier = Find(job.parts, node->name());
    const int rank = earlier != nullptr ? earlier->status().rank() : view.parts_size();
    v1::Part& shown = earlier != nullptr ? *view.mutable_parts(rank) : *view.add_parts();
    shown.set_node(node->name());
    shown.set_rank(rank);
    shown.set_reusable(false);
    const bool is_back = HasComeBack(*node, job.id());
    shown.set_outcome(overdue && !is_back ? v1::Part::UNREACHABLE : v1::Part::PENDING);
    shown.set_power(PowerOf(state, *node));
    shown.set_agent_address(node->record->address());
    shown.set_node_problem(
        is_back ? "it is on again, and its agent is ending what has come back with it"
                : "it may have joined the job unseen; start its agent, or see `allstop node "
                  "confirm-off`");
  }
}

// Clients take a job that is not final, though all its parts are gone, for one that has stalled.
void ShowDeferredEnd(const State& state, const Job& job, v1::Job& view) {
  if (!state.deferred_ends.contains(job.id()) || !state.journal.error().ok()) return;
  for (v1::Part& part : *view.mutable_parts()) {
    if (part.rank() != 0) continue;
    part.set_outcome(v1::Part::PENDING);
    part.set_reusable(false);
    part.set_node_problem("the head has yet to store the job's end");
  }
}

}  // namespace

v1::Part::Outcome OutcomeOf(const Part& part) {
  const v1::Part::Outcome reported = part.status().outcome();
  if (IsGone(reported) || reported == v1::Part::STUCK) return reported;
  if (part.overdue) return v1::Part::UNREACHABLE;
  return part.stop_time ? v1::Part::PENDING : reported;
}

v1::Job ViewJob(const State& state, const Job& job) {
  v1::Job view = job.record->job();
  Outlooks outlooks(state);
  for (size_t i = 0; i < job.parts.size(); ++i) view.add_parts();
  for (const auto& [name, part] : job.parts) {
    v1::Part& shown = *view.mutable_parts(part.status().rank());
    shown = part.status();
    shown.set_outcome(OutcomeOf(part));
    const Node* node = Find(state.nodes, name);
    if (node == nullptr) continue;
    shown.set_power(PowerOf(state, *node));
    shown.set_reusable(IsGone(shown.outcome()) && !HasLeftStray(state, *node, shown) &&
                       IsReusable(state, *node, outlooks.For(*node)));
    shown.set_fence_pending(AwaitsFence(state, *node, outlooks.For(*node)));
    shown.set_agent_address(node->record->address());
    shown.set_node_problem(ProblemOf(state, *node));
  }
  AddUnheardNodes(state, job, view);
  ShowDeferredEnd(state, job, view);
  return view;
}

v1::NodeSet ViewSet(const State& state, const NodeSet& set) {
  v1::NodeSet view;
  view.set_name(set.name());
  view.set_provider(set.record->provider());
  *view.mutable_policy() = set.policy();
  view.set_armed(set.armed());
  view.set_fence_blocked(set.fence_blocked);
  if (set.hold_end > state.boot) {
    *view.mutable_hold_end_time() = ToProto(state.wall + (set.hold_end - state.boot));
  }
  for (const std::string& name : set.nodes) {
    const Node& node = state.nodes.at(name);
    v1::Member& member = *view.add_members();
    member.set_name(name);
    member.set_instance_id(node.record->instance_id());
    if (node.record->has_fence()) view.add_fencing_nodes(name);
    const NodeWatch& watch = state.power.Of(node);
    const std::string& error = watch.check_error.empty() ? watch.describe_error : watch.check_error;
    if (view.provider_error().empty() && (!error.empty() || node.record->provider_doubted())) {
      view.set_provider_error(
          absl::StrCat(name, ": ", error.empty() ? ProblemOf(state, node) : error));
    }
  }
  return view;
}

Repeated<v1::Node> ViewNodes(const State& state, const std::vector<std::string>& names) {
  Repeated<v1::Node> views;
  Outlooks outlooks(state);
  size_t list_bytes = 0;
  for (const std::string& name : names) {
    v1::Node& view = *views.Add();
    view.set_name(name);
    const Node* node = Find(state.nodes, name);
    if (node == nullptr) continue;
    view.set_node_set(node->record->node_set());
    view.set_instance_id(node->record->instance_id());
    view.set_connected(IsLive(state, *node));
    view.set_power(PowerOf(state, *node));
    view.set_reusable(IsReusable(state, *node, outlooks.For(*node)));
    view.set_quarantined(IsQuarantined(state, *node));
    view.set_fence_pending(IsFencePending(state, *node, outlooks.For(*node)));
    view.set_problem(ProblemOf(state, *node));
    if (node->record->has_drain()) *view.mutable_drain() = node->record->drain();
    for (const std::string& id : node->open_jobs) {
      list_bytes += id.size() + 3;  // With its tag and length.
      if (list_bytes > kListBytes && !view.job_ids().empty()) break;
      view.add_job_ids(id);
    }
    for (const v1::Holder& stray : StraysOn(state, *node)) {
      list_bytes += stray.ByteSizeLong() + 3;
      if (list_bytes > kListBytes && !view.strays().empty()) break;
      *view.add_strays() = stray;
    }
    view.set_agent_address(node->record->address());
    view.set_agent_version(node->release);
    view.set_boot_id(node->record->incarnation().boot_id());
    if (node->last_heard_wall) *view.mutable_last_heard_time() = ToProto(*node->last_heard_wall);
  }
  return views;
}

NodeStatus StatusOf(const State& state, const Node& node) {
  const NodeSet* set = SetOf(state, node);
  return {.name = node.name(),
          .node_set = node.record->node_set(),
          .live = IsLive(state, node),
          .expected = set != nullptr && !node.last_heard_wall &&
                      node.record->power() == v1::Node::ON &&
                      state.now() - node.last_heard < LiveWindow(*set),
          .off = power::IsOff(node.record->power()),
          .power_in_question = state.power.Of(node).questioned_at.has_value(),
          .being_fenced = node.record->has_fence(),
          .instance_unconfirmed = node.record->instance_unconfirmed(),
          .quarantined = IsQuarantined(state, node),
          .problem = ProblemOf(state, node)};
}

bool IsFinalOrStalled(const State& state, const Job& job) {
  if (job.record->job().state() != v1::Job::CANCELLING) return IsFinal(job.record->job().state());
  // Orders go out in the order of the parts, so the last is the likeliest to be at work.
  for (auto entry = job.parts.rbegin(); entry != job.parts.rend(); ++entry) {
    const auto& [name, part] = *entry;
    const v1::Part::Outcome outcome = OutcomeOf(part);
    if (IsGone(outcome)) continue;
    if (outcome != v1::Part::UNREACHABLE && outcome != v1::Part::STUCK) return false;
    if (AwaitsFence(state, state.nodes.at(name), {})) return false;
  }
  return allstop::IsFinalOrStalled(ViewJob(state, job));
}

absl::StatusOr<v1::ListNodeSetsResponse> ListNodeSets(const State& state,
                                                      const v1::ListNodeSetsRequest& request) {
  v1::ListNodeSetsResponse response;
  size_t bytes = 0;
  const auto take = [&](const NodeSet& set) {
    bytes += (*response.add_node_sets() = ViewSet(state, set)).ByteSizeLong();
    return true;
  };
  ASSIGN_OR_RETURN(*response.mutable_next_page_token(),
                   Paginate(state.sets, request, take, [&] { return bytes >= kPageBytes; }));
  return response;
}

absl::StatusOr<v1::ListNodesResponse> ListNodes(const State& state,
                                                const v1::ListNodesRequest& request) {
  if (!request.node_set().empty()) RETURN_IF_ERROR(CheckSetExists(state, request.node_set()));
  v1::ListNodesResponse response;
  std::vector<std::string> names;
  size_t bytes = 0;
  const auto take = [&](const Node& node) {
    if (!request.node_set().empty() && request.node_set() != node.record->node_set()) return false;
    names.push_back(node.name());
    for (const std::string& id : node.open_jobs) bytes += id.size();
    bytes += node.record->drain().ByteSizeLong();
    return true;
  };
  ASSIGN_OR_RETURN(*response.mutable_next_page_token(),
                   Paginate(state.nodes, request, take, [&] { return bytes >= kPageBytes; }));
  *response.mutable_nodes() = ViewNodes(state, names);
  return response;
}

}  // namespace allstop::head
