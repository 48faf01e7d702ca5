#include "head/core/fallback.h"

#include "common/base/duration.h"
#include "common/model/host_range.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "head/core/fences.h"
#include "head/core/health.h"
#include "head/core/parts.h"
#include "head/core/power_watch.h"
#include "head/core/records.h"

namespace allstop::head {
namespace {

constexpr absl::Duration kFenceWindow = absl::Minutes(10);

// The nodes that have just become overdue, by job.
using Overdue = std::map<std::string, std::vector<std::string>>;

bool MissedDeadline(const State& state, const NodeSet& set, const Node& node, const Part& part) {
  // Such a part may stay for days, on a node that runs other jobs under their whole lease.
  const v1::Part& reported = part.record.part();
  const bool harmless =
      reported.outcome() == v1::Part::STUCK && !MayHoldNode(reported.outcome(), reported.receipt());
  if (!part.stop_time || harmless) return false;
  const absl::Duration ack_timeout = FromProto(set.policy().ack_timeout());
  if (!part.ladder_deadline) return state.now() - *part.stop_time >= ack_timeout;
  if (state.now() - node.last_heard >= ack_timeout) return true;
  return state.now() >= *part.ladder_deadline && part.record.part().outcome() != v1::Part::STUCK;
}

// A keeper goes by the set's current kill timeout, even in a ladder that is under way.
void AllowForKillTimeout(const NodeSet& set, Part& part) {
  const absl::Duration more = FromProto(set.policy().kill_timeout()) - part.kill_timeout;
  if (!part.ladder_deadline || more <= absl::ZeroDuration()) return;
  part.kill_timeout += more;
  *part.ladder_deadline += more;
}

void NoteTrouble(State& state, const NodeSet& set, Node& node) {
  const Trouble trouble = TroubleOf(state, node);
  if (trouble == Trouble::kNone || IsSparedForHead(state, set, node)) return node.ForgetTrouble();
  if (!node.trouble_since) {
    node.trouble_since = state.now();
    node.power.answered = false;
    LookSoon(state, node);
  }
  if (trouble != Trouble::kFailed) {
    node.failed_since.reset();
  } else if (!node.failed_since && !node.record.has_fence()) {
    node.failed_since = state.now();
    LookSoon(state, node);
  }
}

void CheckDeadlines(State& state, const NodeSet& set, Node& node, Overdue& newly_overdue) {
  const bool silent = !node.open_jobs.empty() && IsSilent(state, set, node);
  if (silent) {
    const std::string why = "silent for " + ShowDuration(LeaseWithSlack(set.policy()));
    LoseNode(state, node, MakeCause(v1::Cause::NODE_LOST, node.name(), why, state.wall));
  }
  for (const std::string& id : node.open_jobs) {
    Part& part = state.jobs.at(id).parts.at(node.name());
    AllowForKillTimeout(set, part);
    const bool overdue = silent || MissedDeadline(state, set, node, part);
    if (overdue && !part.overdue) newly_overdue[id].push_back(node.name());
    part.overdue = overdue;
  }
  NoteTrouble(state, set, node);
}

// The node's trouble has outlasted the fence delay, and the provider has had its say.
bool IsRipe(const State& state, const NodeSet& set, const Node& node) {
  return node.trouble_since && node.power.answered && !node.record.relaunched() &&
         node.record.power() != v1::Node::STOPPING &&
         state.now() - *node.trouble_since >= FromProto(set.policy().fence_delay());
}

// A node that the provider has not called on since it failed may just have been preempted.
bool TakesSetAlong(const State& state, const NodeSet& set, const Node& node) {
  return FencesWholeSet(set.policy()) && node.failed_since &&
         node.power.seen_on_time >= node.failed_since &&
         state.now() - *node.failed_since >= FromProto(set.policy().fence_delay());
}

// Counts the set against the head's limit. A run of fences across sets more likely means that the
// head is cut off or misconfigured than that they have all failed.
bool AdmitFence(State& state, const NodeSet& set) {
  auto& recent = *state.record.mutable_recent_fences();
  if (recent.contains(set.name())) return true;
  if (state.record.fencing_suspended()) return false;
  if (static_cast<int>(recent.size()) > state.settings.fence_limit) {
    state.record.set_fencing_suspended(true);
  } else {
    recent[set.name()] = ToProto(state.wall);
    state.fence_times[set.name()] = state.now();
  }
  SaveHead(state);
  return !state.record.fencing_suspended();
}

void DecideFences(State& state, NodeSet& set) {
  std::vector<std::string> failed;
  bool whole_set = false;
  for (const std::string& name : set.nodes) {
    const Node& node = state.nodes.at(name);
    if (!IsRipe(state, set, node)) continue;
    failed.push_back(name);
    whole_set = whole_set || TakesSetAlong(state, set, node);
  }
  std::vector<std::string> targets = failed;
  if (whole_set) targets.assign(set.nodes.begin(), set.nodes.end());
  std::erase_if(targets, [&](const std::string& name) {
    const Node& node = state.nodes.at(name);
    return !NeedsFence(node, set.policy().action()) || node.record.relaunched();
  });

  const bool blocked = !targets.empty() && !AdmitFence(state, set);
  if (blocked && !set.fence_blocked) {
    AddEvent(state, {.kind = v1::Event::FENCE_BLOCKED,
                     .node_set = set.name(),
                     .nodes = FormatHosts(targets),
                     .detail = "too many sets were fenced in ten minutes; waiting for an admin"});
  }
  set.fence_blocked = blocked;
  if (targets.empty() || blocked) return;
  StartFences(state, set, targets, set.policy().action(), "",
              absl::StrCat("the fallback, since ", FormatHosts(failed), " failed to free a job"));
}

}  // namespace

// Not by the stored stamps, since a step of the wall clock would then lift the limit. A fence that
// an earlier head decided counts from this one's start.
void ForgetOldFences(State& state) {
  auto& recent = *state.record.mutable_recent_fences();
  const size_t before = recent.size();
  for (auto entry = recent.begin(); entry != recent.end();) {
    const bool old = state.now() - state.fence_times[entry->first] > kFenceWindow;
    if (old) state.fence_times.erase(entry->first);
    entry = old ? recent.erase(entry) : std::next(entry);
  }
  if (recent.size() != before) SaveHead(state);
}

void ApplyFallback(State& state, NodeSet& set) {
  if (set.armed()) {
    Overdue newly_overdue;
    for (const std::string& name : set.nodes) {
      CheckDeadlines(state, set, state.nodes.at(name), newly_overdue);
    }
    for (const auto& [id, nodes] : newly_overdue) {
      AddEvent(state, {.kind = v1::Event::PART_UNREACHABLE,
                       .job_id = id,
                       .node_set = set.name(),
                       .nodes = FormatHosts(nodes)});
    }
  }
  if (set.armed() && PowersOff(set.policy())) {
    DecideFences(state, set);
  } else {
    set.fence_blocked = false;
  }
}

}  // namespace allstop::head
