#include "head/core/fencing/fallback.h"

#include "common/base/duration.h"
#include "common/model/host_range.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "head/core/fencing/trouble.h"
#include "head/core/jobs/life_cycle.h"
#include "head/core/jobs/lost_nodes.h"
#include "head/core/shared/nodes.h"

namespace allstop::head {
namespace {

constexpr absl::Duration kFenceWindow = absl::Minutes(10);

// A part that is STUCK but does not hold the node may stay for days, on a node that runs other jobs
// under their whole lease.
bool IsBeingStopped(const Part& part) {
  const v1::Part& reported = part.status();
  return part.stop_time && !IsHarmlesslyStuck(reported.outcome(), reported.receipt());
}

bool MissedDeadline(const JobState& state, const NodeSet& set, const Node& node, const Part& part) {
  if (!IsBeingStopped(part)) return false;
  const absl::Duration ack_timeout = FromProto(set.policy().ack_timeout());
  if (!part.ladder_deadline) return state.now() - *part.stop_time >= ack_timeout;
  if (state.now() - node.last_heard >= ack_timeout) return true;
  return state.now() >= *part.ladder_deadline && part.status().outcome() != v1::Part::STUCK;
}

// A keeper goes by the set's current kill timeout, even in a ladder that is under way.
void AllowForKillTimeout(const NodeSet& set, Part& part) {
  const absl::Duration more = FromProto(set.policy().kill_timeout()) - part.kill_timeout;
  if (!part.ladder_deadline || more <= absl::ZeroDuration()) return;
  part.kill_timeout += more;
  *part.ladder_deadline += more;
}

// Keeps `since` set for as long as something `holds`, and lowers `oldest` to it.
void TrackCause(std::optional<AwakeTime>& since, bool holds, AwakeTime now, AwakeTime& oldest) {
  since = holds ? std::optional(since.value_or(now)) : std::nullopt;
  oldest = std::min(oldest, since.value_or(now));
}

// The count of reboots starts afresh once the node is back and has nothing left to stop.
void ForgetRebootsIfClean(JobState& state, Node& node) {
  if (node.record->reboots() == 0 || node.record->has_fence() || !IsLive(state, node)) return;
  const auto stopping = [&](const auto& id) { return IsBeingStopped(PartOn(state, node, id)); };
  if (std::ranges::none_of(node.open_jobs, stopping))
    node.record.Edit(state.journal).clear_reboots();
}

}  // namespace

// Their age is not taken from the stored stamps, since a step of the wall clock would then lift the
// limit. A fence that an earlier head decided counts from this one's start.
void Fallback::ForgetOldFences() {
  std::vector<std::string> old;
  for (const auto& fence : state_.record->recent_fences()) {
    if (state_.now() - fence_times_[fence.first] > kFenceWindow) old.push_back(fence.first);
  }
  for (const std::string& set : old) {
    fence_times_.erase(set);
    state_.record.Edit(state_.journal).mutable_recent_fences()->erase(set);
  }
}

void Fallback::Apply(NodeSet& set) {
  if (set.policy().action() == v1::FallbackPolicy::REBOOT) {
    for (const std::string& name : set.nodes) ForgetRebootsIfClean(state_, state_.nodes.at(name));
  }
  if (set.armed()) {
    Overdue newly_overdue;
    for (const std::string& name : set.nodes) {
      CheckDeadlines(set, state_.nodes.at(name), newly_overdue);
    }
    for (const auto& [id, nodes] : newly_overdue) {
      AddJobEvent(state_, state_.jobs.at(id),
                  {.kind = v1::Event::PART_UNREACHABLE, .nodes = FormatHosts(nodes)});
    }
  }
  if (set.armed() && PowersOff(set.policy())) {
    DecideFences(set);
  } else {
    set.fence_blocked = false;
  }
}

void Fallback::NoteTrouble(const NodeSet& set, Node& node) {
  const AwakeTime now = state_.now();
  AwakeTime oldest_trouble = now;
  AwakeTime oldest_failure = now;
  for (const std::string& id : node.open_jobs) {
    Part& part = state_.jobs.at(id).parts.at(node.name());
    TrackCause(part.trouble_since, TroubleOf(node, part) != Trouble::kNone, now, oldest_trouble);
    TrackCause(part.failed_since, TroubleOf(node, part) == Trouble::kFailed, now, oldest_failure);
  }
  // One cause has to outlast the fence delay. Several that overlap do not add up.
  if (node.trouble_since) node.trouble_since = std::max(*node.trouble_since, oldest_trouble);
  if (node.failed_since) node.failed_since = std::max(*node.failed_since, oldest_failure);

  const Trouble trouble = TroubleOf(state_, node);
  if (trouble == Trouble::kNone || IsSparedForHead(state_, set, node)) return node.ForgetTrouble();
  if (!node.trouble_since) {
    node.trouble_since = now;
    power_.OnTrouble(node);
  }
  if (trouble != Trouble::kFailed) {
    node.failed_since.reset();
  } else if (!node.failed_since && !node.record->has_fence()) {
    // A node that is already being fenced alone is bound to fall silent. That is no new failure,
    // and so takes no other node with it.
    node.failed_since = now;
    power_.LookSoon(node);
  }
}

void Fallback::CheckDeadlines(const NodeSet& set, Node& node, Overdue& newly_overdue) {
  // The head cannot tell a lost node from being cut off itself, when such a node's jobs are to run
  // on.
  const bool silent =
      !node.open_jobs.empty() && !KeepsJobsWithoutHead(set.policy()) && IsSilent(state_, set, node);
  if (silent) {
    const std::string why = absl::StrCat("silent for ", ShowDuration(LeaseWithSlack(set.policy())),
                                         SelfFenceHint(set, node));
    LoseNode(state_, node, MakeCause(v1::Cause::NODE_LOST, node.name(), why, state_.wall));
  }
  for (const std::string& id : node.open_jobs) {
    Part& part = state_.jobs.at(id).parts.at(node.name());
    AllowForKillTimeout(set, part);
    const bool overdue = silent || MissedDeadline(state_, set, node, part);
    if (overdue && !part.overdue) newly_overdue[id].push_back(node.name());
    part.overdue = overdue;
    part.only_slow = !silent && part.ladder_deadline &&
                     state_.now() - node.last_heard < FromProto(set.policy().ack_timeout());
  }
  NoteTrouble(set, node);
}

// The node's trouble has outlasted the fence delay, and any provider has had its say.
bool Fallback::IsRipe(const NodeSet& set, const Node& node) {
  return node.trouble_since && (power_.Of(node).answered || SwitchesItself(set, node)) &&
         !node.record->relaunched() && !IsPastRebooting(set, node) &&
         node.record->power() != v1::Node::STOPPING &&
         state_.now() - *node.trouble_since >= FromProto(set.policy().fence_delay());
}

// A node that has not been seen on since it failed may just have been preempted. Once it has been
// asked to go by itself or to reboot, it is too late for the others to follow.
bool Fallback::TakesSetAlong(const NodeSet& set, const Node& node) {
  const bool seen_on = SwitchesItself(set, node)
                           ? IsLive(state_, node)
                           : power_.Of(node).seen_on_time >= node.failed_since;
  return FencesWholeSet(set.policy()) && node.failed_since && seen_on &&
         (!node.record->has_fence() || HasActiveFence(set, node)) &&
         state_.now() - *node.failed_since >= FromProto(set.policy().fence_delay());
}

// Counts the set against the head's limit. A run of fences across sets more likely means that the
// head is cut off or misconfigured than that they have all failed.
bool Fallback::CountFence(const NodeSet& set) {
  const auto& recent = state_.record->recent_fences();
  if (recent.contains(set.name())) return true;
  if (state_.record->fencing_suspended()) return false;
  if (static_cast<int>(recent.size()) > state_.settings.fence_limit) {
    state_.record.Edit(state_.journal).set_fencing_suspended(true);
  } else {
    (*state_.record.Edit(state_.journal).mutable_recent_fences())[set.name()] =
        ToProto(state_.wall);
    fence_times_[set.name()] = state_.now();
  }
  return !state_.record->fencing_suspended();
}

void Fallback::DecideFences(NodeSet& set) {
  std::vector<std::string> failed;
  bool whole_set = false;
  for (const std::string& name : set.nodes) {
    const Node& node = state_.nodes.at(name);
    if (!IsRipe(set, node)) continue;
    failed.push_back(name);
    whole_set = whole_set || TakesSetAlong(set, node);
  }
  std::vector<std::string> targets = failed;
  if (whole_set) targets.assign(set.nodes.begin(), set.nodes.end());
  std::erase_if(targets, [&](const std::string& name) {
    const Node& node = state_.nodes.at(name);
    return !power_.NeedsFence(node, set.policy().action()) || node.record->relaunched() ||
           IsPastRebooting(set, node);
  });

  const bool blocked = !targets.empty() && !CountFence(set);
  if (blocked && !set.fence_blocked) {
    AddEvent(state_,
             {.kind = v1::Event::FENCE_BLOCKED,
              .node_set = set.name(),
              .nodes = FormatHosts(targets),
              .detail = "fencing is suspended, by fence_limit or a restore; waiting for an admin"});
  }
  set.fence_blocked = blocked;
  if (targets.empty() || blocked) return;
  power_.StartFences(
      set, targets, set.policy().action(), "",
      absl::StrCat("the fallback, since ", FormatHosts(failed), " failed to free a job"));
  // A failure takes the others along once. They may be back with new jobs before its own fence
  // ends.
  for (const std::string& name : failed) {
    Node& node = state_.nodes.at(name);
    if (whole_set && node.record->has_fence()) node.failed_since.reset();
  }
}

}  // namespace allstop::head
