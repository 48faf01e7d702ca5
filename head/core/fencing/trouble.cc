#include "head/core/fencing/trouble.h"

#include <algorithm>

#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "common/model/power.h"
#include "common/model/second_look.h"
#include "head/core/jobs/placement.h"
#include "head/core/jobs/strays.h"
#include "head/core/shared/blind_spots.h"
#include "head/core/shared/nodes.h"

namespace allstop::head {
namespace {

// Whether the fallback would power this node off for its own trouble.
bool IsCandidate(const NodeSet& set, const Node& node) {
  return PowersOff(set.policy()) && !set.fence_blocked && !node.record->relaunched() &&
         node.record->power() != v1::Node::STOPPING && !IsPastRebooting(set, node);
}

}  // namespace

Trouble TroubleOf(const Node& node, const Part& part) {
  const v1::Part& reported = part.status();
  if (AwaitsSecondLook(reported)) return Trouble::kNone;  // All that is its own is gone.
  if (node.record->shutting_down()) {
    // Its silence is expected. It counts only against a ladder that was never seen to end.
    if (part.overdue && reported.outcome() != v1::Part::STUCK) return Trouble::kUnchecked;
  } else if ((part.overdue && !part.only_slow) ||
             HasLocalSurvivors(reported.outcome(), reported.receipt())) {
    return Trouble::kFailed;
  } else if (part.overdue) {
    return Trouble::kUnchecked;
  }
  return MayHoldNode(reported.outcome(), reported.receipt()) ? Trouble::kUnchecked : Trouble::kNone;
}

Trouble TroubleOf(const JobState& state, const Node& node) {
  Trouble trouble = Trouble::kNone;
  if (WasSeenOff(node)) return trouble;
  for (const std::string& id : node.open_jobs) {
    trouble = std::max(trouble, TroubleOf(node, PartOn(state, node, id)));
  }
  return trouble;
}

bool IsPastRebooting(const NodeSet& set, const Node& node) {
  return set.policy().action() == v1::FallbackPolicy::REBOOT && !node.record->has_fence() &&
         node.record->reboots() >= kMostReboots;
}

const Node* FindDependantOfHead(const JobState& state, const NodeSet& set,
                                const std::vector<std::string>& going) {
  const std::set<std::string> off(going.begin(), going.end());
  if (!off.contains(state.settings.own_node)) return nullptr;
  // Every node then powers itself off, unless all jobs happen to end before the head goes.
  const bool all_power_off = FencesWholeSet(set.policy()) && set.armed();
  const auto goes_on = [&](const std::string& id) {
    const Job& job = state.jobs.at(id);
    return job.spec().on_node_lost() == v1::JobSpec::CONTINUE ||
           std::ranges::none_of(going, [&](const auto& name) { return job.parts.contains(name); });
  };
  for (const std::string& name : set.nodes) {
    const Node& node = state.nodes.at(name);
    if (off.contains(name) || node.record->has_fence() || power::IsOff(node.record->power()))
      continue;
    if (all_power_off || std::ranges::any_of(node.open_jobs, goes_on)) return &node;
  }
  return nullptr;
}

bool IsSparedForHead(const JobState& state, const NodeSet& set, const Node& node) {
  return node.name() == state.settings.own_node && !node.record->has_fence() &&
         TroubleOf(state, node) == Trouble::kUnchecked &&
         FindDependantOfHead(state, set, {node.name()}) != nullptr;
}

SetOutlook OutlookOf(const JobState& state, const NodeSet& set) {
  SetOutlook outlook;
  if (!FencesWholeSet(set.policy())) return outlook;
  for (const std::string& name : set.nodes) {
    const Node& node = state.nodes.at(name);
    if (HasActiveFence(set, node)) outlook.fencing = true;
    const bool may_be_seen_on = !SwitchesItself(set, node) || IsLive(state, node);
    const bool decided = node.record->has_fence() && !HasActiveFence(set, node);
    if (may_be_seen_on && !decided && IsCandidate(set, node) &&
        TroubleOf(state, node) == Trouble::kFailed &&
        (node.failed_since || !node.record->has_fence())) {
      outlook.doomed = true;
    }
  }
  return outlook;
}

bool IsFencePending(const JobState& state, const Node& node, const SetOutlook& outlook) {
  if (node.record->has_fence()) return true;
  const NodeSet* set = SetOf(state, node);
  if (set == nullptr || power::IsOff(node.record->power())) return false;
  return outlook.doomed || (IsCandidate(*set, node) && TroubleOf(state, node) != Trouble::kNone &&
                            !IsSparedForHead(state, *set, node));
}

bool AwaitsFence(const JobState& state, const Node& node, const SetOutlook& outlook) {
  const wire::Fence& fence = node.record->fence();
  const bool in_vain = fence.requested() && fence.action() != v1::FallbackPolicy::REBOOT &&
                       SwitchesItself(*SetOf(state, node), node);
  return !in_vain && IsFencePending(state, node, outlook);
}

bool IsReusable(const JobState& state, const Node& node, const SetOutlook& outlook) {
  return IsLive(state, node) && !IsFencePending(state, node, outlook) &&
         FindJobHeldByStray(state, node) == nullptr && !HasSuspectLeft(state, node) &&
         CheckTakeJob(state, *SetOf(state, node), node, outlook.fencing).ok();
}

}  // namespace allstop::head
