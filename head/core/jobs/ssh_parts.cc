#include "head/core/jobs/ssh_parts.h"

#include <algorithm>
#include <string>

#include "common/base/find.h"
#include "common/model/names.h"
#include "common/model/outcome.h"
#include "head/core/jobs/deferred.h"
#include "head/core/jobs/life_cycle.h"
#include "head/core/jobs/orders.h"
#include "head/core/jobs/placement.h"
#include "head/core/shared/blind_spots.h"
#include "head/core/shared/nodes.h"

namespace allstop::head {
namespace {

Part& BeginGeneration(JobState& state, Job& job, const Node& node, int generation) {
  Part* part = Find(job.parts, node.name());
  const bool through_ssh = part == nullptr || part->status().through_ssh();
  if (part == nullptr) {
    part = &AddPart(state, job, node.name(), nullptr);
    ++job.ssh_parts;
  }
  ChangePart(state, job, *part, [&](v1::Part& stored) {
    stored.set_through_ssh(through_ssh);
    stored.clear_outcome();
    stored.clear_receipt();
    SetCommandsEnd(*stored.mutable_receipt(), through_ssh);
  });
  wire::PartRecord& record = part->record.Edit(state.journal);
  if (record.owes_second_look() && record.has_incarnation() &&
      record.incarnation().state_id() != node.record->incarnation().state_id()) {
    record.set_second_look_lost(true);
  }
  if (node.record->has_incarnation()) *record.mutable_incarnation() = node.record->incarnation();
  record.set_generation(generation);
  record.set_has_remote_commands(true);
  record.clear_admission_id();
  part->stop_time.reset();
  part->ladder_deadline.reset();
  state.awaiting_nodes_since.erase(job.id());
  return *part;
}

absl::Status CheckMayJoin(const JobState& state, const Job& job, const Node& node,
                          const wire::AdmissionRequest& request) {
  const v1::Job& stored = job.record->job();
  if (stored.has_cause()) {
    return absl::CancelledError(absl::StrCat("the job ", job.id(), " is being ended, or has been"));
  }
  if (stored.node_set() != node.record->node_set()) return Refused("the job is in another set");
  // An account that could join another's job could keep it from being verified.
  const std::string& user = stored.command().user();
  if (!stored.has_command() ||
      (user.empty() ? !request.by_agents_account() : user != request.command().user())) {
    return absl::PermissionDeniedError("the job is another account's");
  }
  const Part* part = Find(job.parts, node.name());
  // The node may be one of those that the job is waiting for.
  if (AwaitsNodes(job.spec(), job.parts.size())) return absl::AbortedError("the job lacks nodes");
  if (part != nullptr && !IsGone(part->status().outcome())) {
    return absl::AbortedError("the node's own part is starting or finishing");
  }
  if (part != nullptr &&
      (part->status().has_lost() || part->status().outcome() != v1::Part::VERIFIED)) {
    return Refused("the job has lost this node");
  }
  RETURN_IF_ERROR(CheckTakeJobs(state, *SetOf(state, node), {node.name()}, Work::kExisting));
  return CheckStoreWorks(state);
}

}  // namespace

absl::Status AdmitThroughSsh(JobState& state, const Node& node,
                             const wire::AdmissionRequest& request) {
  RETURN_IF_ERROR(FindJob(state, request.job_id()).status());
  Job& job = state.jobs.at(request.job_id());
  RETURN_IF_ERROR(CheckMayJoin(state, job, node, request));
  const Part* earlier = Find(job.parts, node.name());
  const int last = std::max(request.generation(), earlier ? earlier->record->generation() : 0);
  Part& part = BeginGeneration(state, job, node, last + 1);
  part.record.Edit(state.journal).set_admission_id(request.admission_id());
  AddJobEvent(state, job,
              {.kind = v1::Event::PART_JOINED,
               .nodes = node.name(),
               .actor = request.command().user(),
               .detail = "through ssh"});
  DeferStart(state, job);
  return absl::OkStatus();
}

void RecoverGeneration(JobState& state, Job& job, const Node& node,
                       const wire::PartReport& report) {
  const Part* known = Find(job.parts, node.name());
  const v1::Part::Outcome outcome = known ? known->status().outcome() : v1::Part::VERIFIED;
  if (report.generation() <= (known ? known->record->generation() : 0) || job.ended() ||
      job.record->job().node_set() != node.record->node_set() ||
      AwaitsNodes(job.spec(), job.parts.size()) ||
      (IsGone(outcome) && outcome != v1::Part::VERIFIED)) {
    return;
  }
  Part& part = BeginGeneration(state, job, node, report.generation());
  if (CancelFor(job, part)) OrderStop(state, job, part);
}

void NoteRemoteCommands(JobState& state, Job& job, Part& part, const wire::PartReport& report) {
  // Any other store knows every node that it has admitted, so a job cannot make up names there.
  const bool may_lack_nodes = job.record->recovered() || state.record->from_backup();
  for (const std::string& name : report.ssh_nodes()) {
    const Node* known = Find(state.nodes, name);
    const bool would_tell = known != nullptr && known->record->has_incarnation() &&
                            WouldRemember(*known, FromProto(job.record->job().create_time()));
    if (may_lack_nodes && !would_tell && !job.parts.contains(name) && CheckNodeName(name).ok() &&
        !AwaitsNodes(job.spec(), job.parts.size())) {
      Part& reached = BeginGeneration(state, job, NodeNamed(state, name), /*generation=*/1);
      reached.record.Edit(state.journal).clear_incarnation();
      if (CancelFor(job, reached)) OrderStop(state, job, reached);
    }
    if (!state.nodes.contains(name) || std::ranges::count(part.record->ssh_nodes(), name) > 0) {
      continue;
    }
    part.record.Edit(state.journal).add_ssh_nodes(name);
  }
  if (!report.has_remote_commands() || part.record->has_remote_commands()) return;
  part.record.Edit(state.journal).set_has_remote_commands(true);
  if (CancelFor(job, part) && !IsCancelled(job, part)) OrderStop(state, job, part);
}

}  // namespace allstop::head
