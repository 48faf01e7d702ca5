#include "agent/daemon/core/recovery.h"

#include <algorithm>

#include "agent/daemon/core/keeper_status.h"
#include "agent/daemon/core/keepers.h"
#include "agent/daemon/core/parts.h"
#include "agent/daemon/core/records.h"
#include "agent/daemon/core/second_looks.h"
#include "agent/daemon/core/views.h"
#include "common/model/outcome.h"
#include "common/model/resources.h"

namespace allstop::agent {
namespace {

constexpr absl::Duration kLeaseSettling = absl::Seconds(1);

// Makes the record of a part that has left a directory, if that says enough, and stops the part.
void RebuildRecord(State& state, const std::string& job_id, const PartTrace& trace) {
  const wire::KeeperStatus& status = trace.status;
  const bool gone = status.outcome() == v1::Part::VERIFIED;
  if (!gone && !trace.of_this_boot && status.boot_id().empty()) return;
  Part& part = AddPart(state, job_id);
  wire::AgentPartRecord& record = Edit(state, part);
  // It is at least this, and the head's order corrects it.
  const int generation = trace.IsRunningGeneration() ? record.report().generation() + 1 : 0;
  record.clear_report();
  record.mutable_report()->set_generation(generation);
  record.mutable_report()->set_job_id(job_id);
  record.set_boot_id(trace.of_this_boot ? state.settings.boot_id : status.boot_id());
  record.set_cgroup(status.cgroup());
  record.set_uncontained(status.cgroup().empty());
  record.set_runtime_directory(status.runtime_directory());
  if (status.has_subreaper()) *record.mutable_subreaper() = status.subreaper();
  wire::PartReport& report = *record.mutable_report();
  *report.mutable_receipt() = status.receipt();
  *report.mutable_ssh_nodes() = status.ssh_nodes();
  report.set_has_remote_commands(status.has_remote_commands());
  report.set_outcome(gone ? v1::Part::VERIFIED : v1::Part::PENDING);
  if (gone) {
    OweSecondLook(state, part, status);
  } else {
    wire::Cancel cancel =
        AboutThisNode(state, v1::Cause::NODE_LOST, "the agent has lost its record");
    *cancel.mutable_policy() = status.stop_policy();
    MergeCancel(state, part, cancel);
  }
  // A head that still waits for an old part will ask.
  record.set_released(gone && !trace.has_keeper);
}

void Resume(State& state, Part& part, const PartTrace* trace) {
  const bool same_boot = part.record->boot_id() == state.settings.boot_id;
  ActivateSecondLook(state, part);
  if (IsFinished(state, part) || !part.may_have_started()) return;
  // What had outlasted a reboot has had a keeper in this boot too.
  if (part.gone() && !same_boot) {
    if (trace != nullptr && trace->has_keeper) FindKeeper(state, part);
    return;
  }
  if (trace != nullptr) NoteRemoteCommands(state, part, trace->status);
  if (!same_boot) return OnRebooted(state, part, trace != nullptr && trace->has_resources);
  part.gone() ? FindKeeper(state, part) : Keep(state, part);
  state.lease_settles_at = state.clock.now() + kLeaseSettling;
}

// For a part of which there is only a sign that it started.
void DeclareLost(State& state, const std::string& job_id) {
  DeclareUnknowable(state, AddPart(state, job_id), kRecordLost);
  state.unreported.erase(job_id);
}

}  // namespace

void Recover(State& state, const Traces& traces) {
  for (const auto& [id, trace] : traces.directories) {
    const Part* part = Find(state.parts, id);
    if (part == nullptr || (part->gone() && trace.IsRunningGeneration()))
      RebuildRecord(state, id, trace);
  }
  for (auto& [id, part] : state.parts) Resume(state, part, Find(traces.directories, id));
  for (const std::string& id : traces.cgroups) {
    if (!state.parts.contains(id)) {
      TakeOverOrphan(state, id, CgroupRoot(state), /*never_seen=*/false);
    }
  }
  for (const auto& [id, trace] : traces.directories) {
    if (!state.parts.contains(id)) DeclareLost(state, id);
  }
}

void OnRebooted(State& state, Part& part, bool noted_resources) {
  MergeCancel(state, part, Rebooted(state));
  Edit(state, part).clear_subreaper();
  const auto& resources = part.report().receipt().resources();
  if (!noted_resources && std::all_of(resources.begin(), resources.end(), IsClaim)) {
    return DeclareGone(state, part, kBootCheck, kRebootEndedAll);
  }
  Edit(state, part).mutable_report()->set_outcome(v1::Part::PENDING);
  Keep(state, part);
  Announce(state, part);
}

void DeclareUnknowable(State& state, Part& part, const std::string& why, bool never_seen) {
  MergeCancel(state, part, AboutThisNode(state, v1::Cause::NODE_LOST, why));
  wire::PartReport& report = *Edit(state, part).mutable_report();
  report.set_outcome(v1::Part::STUCK);
  AddCheck(*report.mutable_receipt(), kBootCheck, v1::Check::UNKNOWN,
           why + ", which this agent cannot check; see `allstop node confirm-off`");
  v1::Check& check = *report.mutable_receipt()->mutable_checks(0);
  check.set_permanent(true);
  check.set_never_seen(never_seen);
  Announce(state, part);
}

void TakeOverOrphan(State& state, const std::string& job_id, const std::string& cgroup_root,
                    bool never_seen) {
  Part& part = AddPart(state, job_id);
  wire::AgentPartRecord& record = Edit(state, part);
  // A blank resource can never be checked.
  record.mutable_report()->mutable_receipt()->add_resources();
  record.set_resources_never_seen(never_seen);
  record.set_cgroup(JobCgroup(cgroup_root, job_id));
  record.mutable_report()->set_outcome(v1::Part::PENDING);
  MergeCancel(state, part,
              AboutThisNode(state, v1::Cause::NODE_LOST, "the agent has lost its state"));
  Keep(state, part);
  Announce(state, part);
}

}  // namespace allstop::agent
