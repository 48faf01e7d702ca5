#include "head/core/health.h"

#include "common/base/printable.h"
#include "common/model/host_range.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "common/power/provider.h"

namespace allstop::head {
namespace {

const Part& PartOn(const State& state, const Node& node, const std::string& job_id) {
  return state.jobs.at(job_id).parts.at(node.name());
}

// Another node's agent has told of them, and this one's has never called.
bool HasUnheardParts(const Node& node) {
  return !node.record.has_incarnation() && !node.open_jobs.empty();
}

// Whether the fallback would power this node off for its own trouble.
bool IsCandidate(const NodeSet& set, const Node& node) {
  return PowersOff(set.policy()) && !set.fence_blocked && !node.record.relaunched() &&
         node.record.power() != v1::Node::STOPPING;
}

std::string StoreProblem(const Node& node) {
  constexpr size_t kLongest = 200;
  return "the agent cannot record jobs: " +
         Printable(node.heartbeat.store_error().substr(0, kLongest));
}

// The message goes after the names of the nodes.
absl::Status CheckTakeJob(const State& state, const NodeSet& set, const Node& node,
                          const SetOutlook& outlook) {
  if (node.record.has_fence() || (outlook.fencing && FencesWholeSet(set.policy()))) {
    return WithReason(Refused("the set is being fenced"), reason::kNodeFencing);
  }
  if (node.link == 0 || IsSilent(state, set, node)) {
    return WithReason(Refused("no agent is connected"), reason::kNodeNotConnected);
  }
  if (node.heartbeat.preempted()) {
    return WithReason(Refused("the cloud has announced a preemption"), reason::kNodeFencing);
  }
  if (IsQuarantined(state, node)) {
    return WithReason(Refused("quarantined until what is stuck there is gone"),
                      reason::kNodeQuarantined);
  }
  if (!node.heartbeat.store_error().empty()) {
    return WithReason(Refused(StoreProblem(node)), reason::kNodeQuarantined);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Duration LiveWindow(const NodeSet& set) {
  return std::max(3 * HeartbeatInterval(set.policy()), absl::Seconds(1));
}

bool IsLive(const State& state, const Node& node) {
  return node.link != 0 && state.now() - node.last_heard <= LiveWindow(*SetOf(state, node));
}

bool IsSilent(const State& state, const NodeSet& set, const Node& node) {
  return state.now() - std::max(node.last_heard, set.patient_until) >= LeaseWithSlack(set.policy());
}

bool IsQuarantined(const State& state, const Node& node) {
  return std::ranges::any_of(node.strays, [](const auto& stray) { return stray.second; }) ||
         std::ranges::any_of(node.open_jobs, [&](const std::string& id) {
           const v1::Part& part = PartOn(state, node, id).record.part();
           return MayHoldNode(part.outcome(), part.receipt());
         });
}

bool IsUnaccounted(const Node& node) {
  return node.foreign || node.record.unaccounted() || HasUnheardParts(node);
}

bool NeedsAdminsWord(const State& state, const Node& node) {
  return HasUnheardParts(node) ||
         (node.record.unaccounted() && (state.record.from_backup() || node.record.take_over()));
}

Trouble TroubleOf(const State& state, const Node& node) {
  Trouble trouble = Trouble::kNone;
  if (node.record.seen_off()) return trouble;
  for (const std::string& id : node.open_jobs) {
    const Part& part = PartOn(state, node, id);
    const v1::Part& reported = part.record.part();
    if (part.overdue || HasLocalSurvivors(reported.outcome(), reported.receipt()))
      return Trouble::kFailed;
    if (MayHoldNode(reported.outcome(), reported.receipt())) trouble = Trouble::kUnchecked;
  }
  return trouble;
}

const Node* FindDependantOfHead(const State& state, const NodeSet& set,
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
    if (off.contains(name) || node.record.has_fence() || power::IsOff(node.record.power()))
      continue;
    if (all_power_off || std::ranges::any_of(node.open_jobs, goes_on)) return &node;
  }
  return nullptr;
}

bool IsSparedForHead(const State& state, const NodeSet& set, const Node& node) {
  return node.name() == state.settings.own_node && !node.record.has_fence() &&
         TroubleOf(state, node) == Trouble::kUnchecked &&
         FindDependantOfHead(state, set, {node.name()}) != nullptr;
}

SetOutlook OutlookOf(const State& state, const NodeSet& set) {
  SetOutlook outlook;
  if (set.record.provider().empty()) return outlook;
  for (const std::string& name : set.nodes) {
    const Node& node = state.nodes.at(name);
    if (node.record.has_fence()) outlook.fencing = true;
    if (FencesWholeSet(set.policy()) && IsCandidate(set, node) &&
        TroubleOf(state, node) == Trouble::kFailed &&
        (node.failed_since || !node.record.has_fence())) {
      outlook.doomed = true;
    }
  }
  return outlook;
}

bool IsFencePending(const State& state, const Node& node, const SetOutlook& outlook) {
  if (node.record.has_fence()) return true;
  const NodeSet* set = SetOf(state, node);
  if (set == nullptr || power::IsOff(node.record.power())) return false;
  return outlook.doomed || (IsCandidate(*set, node) && TroubleOf(state, node) != Trouble::kNone &&
                            !IsSparedForHead(state, *set, node));
}

bool IsReusable(const State& state, const Node& node, const SetOutlook& outlook) {
  return IsLive(state, node) && !IsFencePending(state, node, outlook) &&
         CheckTakeJob(state, *SetOf(state, node), node, outlook).ok();
}

absl::Status CheckTakeJobs(const State& state, const NodeSet& set,
                           const std::vector<std::string>& nodes) {
  const SetOutlook outlook = OutlookOf(state, set);
  absl::Status first;
  std::vector<std::string> alike;
  for (const std::string& name : nodes) {
    const absl::Status status = CheckTakeJob(state, set, state.nodes.at(name), outlook);
    first.Update(status);
    if (!status.ok() && status == first) alike.push_back(name);
  }
  return Annotate(first, absl::StrCat(FormatHosts(alike), " cannot take a job"));
}

std::string ProblemOf(const State& state, const Node& node) {
  const PowerWatch& watch = node.power;
  const NodeSet* set = SetOf(state, node);
  if (!node.refusal.empty()) return node.refusal;
  if (set == nullptr) return "in no node set";
  if (node.record.provider_doubted()) {
    return absl::StrCat("the provider calls ", node.record.instance_id(),
                        " off while the agent answers; is the instance id right?");
  }
  if (!watch.request_error.empty()) return "cannot power off: " + watch.request_error;
  if (!watch.describe_error.empty()) return "cannot ask the provider: " + watch.describe_error;
  if (node.record.relaunched()) return "launched anew during a fence; waiting for its agent";
  if (set->fence_blocked && node.trouble_since) {
    return "fencing is suspended, after too many fences or a restore; see `allstop resume-fencing`";
  }
  if (node.record.seen_off()) {
    return "may have left work elsewhere; start its agent, or see `allstop node confirm-off`";
  }
  if (power::IsOff(node.record.power())) return "";
  if (node.link == 0) return "no agent is connected";
  if (!IsLive(state, node)) return "the agent is silent";
  if (node.heartbeat.preempted()) return "the cloud has announced a preemption";
  if (IsQuarantined(state, node)) return "quarantined until what is stuck there is gone";
  if (!node.heartbeat.store_error().empty()) return StoreProblem(node);
  return watch.check_error.empty() ? "" : "the provider check failed: " + watch.check_error;
}

}  // namespace allstop::head
