#include "head/core/jobs/off_node.h"

#include <algorithm>

#include "common/base/find.h"
#include "common/model/outcome.h"
#include "common/model/resources.h"
#include "common/model/start_check.h"
#include "head/core/jobs/life_cycle.h"

namespace allstop::head {
namespace {

// The worst of the receipt's checks of the resource, since several can share a name. Null if none.
const v1::Check* CheckOf(const v1::Receipt& receipt, const v1::Resource& resource) {
  const v1::Check* worst = nullptr;
  for (const v1::Check& check : receipt.checks()) {
    if (check.resource() != ShowResource(resource)) continue;
    if (worst == nullptr || worst->result() == v1::Check::GONE ||
        check.result() == v1::Check::ALIVE) {
      worst = &check;
    }
  }
  return worst;
}

bool IsCheckedGone(const v1::Receipt& receipt, const v1::Resource& resource) {
  const v1::Check* check = CheckOf(receipt, resource);
  return check != nullptr && check->result() == v1::Check::GONE;
}

v1::OffNodePart Unchecked(v1::OffNodePart part) {
  part.set_outcome(v1::Part::STUCK);
  SetCheck(part, v1::Check::UNKNOWN,
           absl::StrCat("it reaches beyond ", part.former_node(), ", which is gone"));
  return part;
}

// The indices of what the node has left behind and is not known to be gone.
std::vector<int> LeftBy(const Job& job, const Node& node) {
  std::vector<int> indices;
  const auto& parts = job.record->job().off_node_parts();
  for (int i = 0; i < parts.size(); ++i) {
    if (parts[i].former_node() == node.name() && !IsGone(parts[i].outcome())) indices.push_back(i);
  }
  return indices;
}

}  // namespace

void SetCheck(v1::OffNodePart& part, v1::Check::Result result, const std::string& detail) {
  v1::Receipt& receipt = *part.mutable_receipt();
  receipt.clear_checks();
  receipt.clear_survivors();
  receipt.clear_survivor_count();
  AddCheck(receipt, ShowResource(part.resource()), result, detail);
  receipt.mutable_checks(0)->set_off_node(true);
}

void UpdateOffNodePart(JobState& state, Job& job, int index, const v1::OffNodePart& next) {
  const v1::OffNodePart& stored = job.record->job().off_node_parts(index);
  if (Same(stored, next)) return;
  if (next.outcome() == v1::Part::STUCK && stored.outcome() != v1::Part::STUCK) {
    const v1::Check& check = next.receipt().checks(0);
    AddJobEvent(
        state, job,
        {.kind = v1::Event::PART_STUCK,
         .nodes = next.former_node(),
         .detail = absl::StrCat(check.resource(), ": ", WithoutHookOutput(check.detail()))});
  }
  *job.record.Edit(state.journal).mutable_job()->mutable_off_node_parts(index) = next;
  if (IsGone(next.outcome()) || job.parts.empty()) Review(state, job);
}

Repeated<v1::Resource> AddHeadResources(JobState& state, Job& job,
                                        const Repeated<v1::Resource>& resources, bool from_agent) {
  Repeated<v1::Resource> added;
  if (IsFinal(job.record->job().state())) return added;
  for (const v1::Resource& resource : resources) {
    if (!IsDrivenByHead(resource) || !CheckResource(resource).ok()) continue;
    const v1::KubernetesJob& target = resource.kubernetes_job();
    const ClusterTerms* terms = Find(state.settings.clusters, target.cluster());
    const auto is_same = [&](const v1::OffNodePart& part) {
      return Same(part.resource(), resource);
    };
    if ((terms != nullptr && !terms->Allows(target.namespace_())) ||
        std::ranges::any_of(job.record->job().off_node_parts(), is_same)) {
      continue;
    }
    wire::JobRecord& record = job.record.Edit(state.journal);
    // The empty entry tells the next head that the first look is still owed.
    if (target.uid().empty()) {
      wire::PodsSeen& pods = (*record.mutable_pods_seen())[record.job().off_node_parts_size()];
      pods.set_learnt_late(from_agent);
      pods.set_may_be_given_up(from_agent);
    }
    *record.mutable_job()->add_off_node_parts()->mutable_resource() = resource;
    *added.Add() = resource;
  }
  return added;
}

bool LeaveBehind(JobState& state, Job& job, const Part& part) {
  const v1::Receipt& receipt = part.status().receipt();
  const v1::Job& stored = job.record->job();
  const int before = stored.off_node_parts_size();
  // The part may have started without a report having got through.
  const Repeated<v1::Resource> resources =
      receipt.resources().empty() && part.record->generation() == 0 ? stored.command().resources()
                                                                    : receipt.resources();
  // A keeper waits for the head only before its first off-node resource. So while hooks may still
  // run, one that is gone has to stand for any that they have made since.
  const bool hooks_may_run = std::ranges::any_of(resources, [&](const v1::Resource& resource) {
    return resource.has_hooks() && !IsCheckedGone(receipt, resource);
  });
  for (const v1::Resource& resource : resources) {
    if (!IsOffNode(resource) || IsDrivenByHead(resource)) continue;
    if (!hooks_may_run && IsCheckedGone(receipt, resource)) continue;
    v1::OffNodePart& left = *job.record.Edit(state.journal).mutable_job()->add_off_node_parts();
    *left.mutable_resource() = resource;
    left.set_former_node(part.node());
    UpdateOffNodePart(state, job, stored.off_node_parts_size() - 1, Unchecked(left));
  }
  return stored.off_node_parts_size() > before;
}

void ForgetChecks(JobState& state, const Node& node) {
  for (auto& [id, job] : state.jobs.open()) {
    for (const int index : LeftBy(job, node)) {
      UpdateOffNodePart(state, job, index, Unchecked(job.record->job().off_node_parts(index)));
    }
  }
}

void OnLateReport(JobState& state, Job& job, const Node& node, const wire::PartReport& report) {
  for (const int index : LeftBy(job, node)) {
    v1::OffNodePart next = job.record->job().off_node_parts(index);
    const v1::Check* check = CheckOf(report.receipt(), next.resource());
    // An agent that has lost its state calls a part gone without knowing what it held.
    const Part& part = job.parts.at(node.name());
    if (report.generation() < part.record->generation()) return;
    const bool remembers =
        part.record->incarnation().state_id() == node.record->incarnation().state_id() &&
        !DeniesStart(report.receipt(), part.status().receipt());
    if (report.outcome() != v1::Part::VERIFIED) {
      if (check == nullptr || check->result() == v1::Check::RESULT_UNSPECIFIED) continue;
      SetCheck(next, check->result(), check->detail());
    } else if (check != nullptr || remembers) {
      SetCheck(next, v1::Check::GONE,
               absl::StrCat(node.name(), " is back, and finds the part gone",
                            check == nullptr ? "" : ": " + check->detail()));
      next.set_outcome(v1::Part::VERIFIED);
      *next.mutable_receipt()->mutable_gone_time() = ToProto(state.wall);
    }
    UpdateOffNodePart(state, job, index, next);
  }
}

}  // namespace allstop::head
