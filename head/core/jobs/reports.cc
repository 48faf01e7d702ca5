#include "head/core/jobs/reports.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "common/base/find.h"
#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/model/natural_end.h"
#include "common/model/outcome.h"
#include "common/model/resources.h"
#include "common/model/second_look.h"
#include "common/model/start_check.h"
#include "head/core/jobs/admissions.h"
#include "head/core/jobs/life_cycle.h"
#include "head/core/jobs/off_node.h"
#include "head/core/jobs/orders.h"
#include "head/core/jobs/ssh_parts.h"
#include "head/core/jobs/strays.h"
#include "head/core/shared/blind_spots.h"
#include "head/core/shared/messages.h"
#include "head/core/shared/nodes.h"

namespace allstop::head {
namespace {

// A cancel that the agent began by itself, heard from a peer, or heard from an earlier head.
void MergeCancel(JobState& state, Job& job, Part& part, const wire::Cancel& cancel) {
  if (IsAboutANode(cancel.cause()) && cancel.cause().node() == part.node()) {
    LosePart(state, job, part, cancel.cause(), cancel.policy());
  } else if (!EndsOnlyOnePart(cancel.cause(), job.spec()) &&
             cancel.cause().kind() != v1::Cause::COMPLETED) {
    StopJob(state, job, cancel.cause(), cancel.policy());
  }
}

std::string DescribeStuck(const v1::Receipt& receipt) {
  std::vector<std::string> details;
  for (const v1::Check& check : receipt.checks()) {
    if (check.result() != v1::Check::GONE) details.push_back(WithoutHookOutput(check.detail()));
  }
  return absl::StrJoin(details, "; ");
}

void ApplyReport(JobState& state, Job& job, Part& part, wire::PartReport report) {
  if (report.generation() > 0) {
    SetCommandsEnd(*report.mutable_receipt(), part.status().through_ssh());
  }
  if (IsGone(report.outcome()) && HasAttestation(report.receipt())) {
    report.set_outcome(v1::Part::ATTESTED);
  }
  NoteRemoteCommands(state, job, part, report);
  if (report.outcome() == v1::Part::STUCK && part.status().outcome() != v1::Part::STUCK) {
    AddJobEvent(state, job,
                {.kind = v1::Event::PART_STUCK,
                 .nodes = part.node(),
                 .detail = DescribeStuck(report.receipt())});
  }
  // An agent that has lost its state begins a new ladder, which has missed no deadline yet.
  if (report.outcome() == v1::Part::PENDING && part.status().outcome() == v1::Part::STUCK &&
      part.ladder_deadline) {
    TimeLadderFromNow(state, job, part);
  }
  if (report.outcome() != part.status().outcome() ||
      !Same(report.receipt(), part.status().receipt())) {
    ChangePart(state, job, part, [&](v1::Part& stored) {
      stored.set_outcome(report.outcome());
      v1::Receipt known = std::exchange(*stored.mutable_receipt(), report.receipt());
      // An agent that has lost its record no longer knows of what reaches beyond its node.
      if (known.has_start_time() && !report.receipt().has_start_time() &&
          !IsGone(report.outcome()) && report.receipt().error().empty()) {
        *stored.mutable_receipt()->mutable_start_time() = known.start_time();
        stored.mutable_receipt()->mutable_resources()->Swap(known.mutable_resources());
      }
    });
  }
  // The job has gone on without a lost part, however that ends.
  const std::optional<v1::Cause> failure = FailureIn(report, part.node(), state.wall);
  if (failure && !part.status().has_lost()) StopJob(state, job, *failure, {});
  if (report.has_cancel()) MergeCancel(state, job, part, report.cancel());
  if (IsGone(report.outcome()) && IsWorking(part.status())) {
    LosePart(state, job, part,
             MakeCause(v1::Cause::NODE_LOST, part.node(), "the part has ended", state.wall));
  }

  if (report.has_cancel() && part.stop_time && !part.ladder_deadline) {
    TimeLadderFromNow(state, job, part);
    part.overdue = false;
  }
}

// A new state's word counts if the head has given the part to that very state.
bool DeniesWithoutKnowing(const Job& job, const Part& part, const Node& node,
                          const wire::PartReport& report) {
  return DeniesStart(report.receipt(), part.status().receipt()) ||
         (IsTooNewToDeny(report, job.record->job().create_time()) &&
          part.record->incarnation().state_id() != node.record->incarnation().state_id());
}

// What the report of an agent that denies a start is worth.
wire::PartReport AsLostRecord(const Job& job, const Part& part, wire::PartReport report) {
  report.set_outcome(v1::Part::STUCK);
  const v1::Receipt& known = part.status().receipt();
  *report.mutable_receipt() = DoubtedDenial(
      known.has_start_time() ? "the part had started, but the agent has no record of that"
                             : kStateIsNewerThanJob);
  v1::Check& check = *report.mutable_receipt()->mutable_checks(0);
  check.set_never_seen(!known.has_start_time() ||
                       (!job.record->admitted() && known.resources().empty()));
  return report;
}

// The agent's receipt may have expired or been lost, so only its strays are taken.
wire::PartReport AsSecondLook(const JobState& state, const Part& part, wire::PartReport report) {
  v1::Part known = part.status();
  EndSecondLook(known);
  *known.mutable_receipt()->mutable_strays() = report.receipt().strays();
  if (part.record->second_look_lost()) {
    AwaitSecondLook(known, LostLook());
  } else if (report.has_second_look()) {
    AwaitSecondLook(known, report.second_look());
  } else {
    *known.mutable_receipt()->mutable_gone_time() = ToProto(state.wall);
  }
  report.set_outcome(known.outcome());
  *report.mutable_receipt() = known.receipt();
  return report;
}

// Takes on a job that only its agents know, as after a restore from an old backup.
Job* Recover(JobState& state, Node& node, const wire::PartReport& report) {
  const auto nodes = ExpandHosts(report.job().spec().nodes());
  if (!nodes.ok() || nodes->empty()) return nullptr;
  for (const std::string& name : *nodes) {
    const Node* other = Find(state.nodes, name);
    if (other != nullptr && SetOf(state, *other) != nullptr &&
        SetOf(state, *other) != SetOf(state, node)) {
      return nullptr;
    }
  }
  Job& job = AddJob(state, SetOf(state, node), report.job_id(), report.job());
  job.record.Edit(state.journal).set_recovered(true);
  for (const std::string& name : *nodes) AddPart(state, job, name, nullptr);
  AddJobEvent(state, job, {.kind = v1::Event::JOB_ADOPTED, .nodes = node.name()});
  if (const wire::Cancel* tombstone = state.tombstones.For(job.id(), report.job().owner())) {
    StopJob(state, job, tombstone->cause(), tombstone->policy());
  } else {
    for (const auto& [name, part] : job.parts) SendOrder(state, job, part);
  }
  return &job;
}

bool IsSettled(const Job& job, const Node& node) {
  const Part* part = Find(job.parts, node.name());
  return job.ended() || (part != nullptr && part->status().outcome() == v1::Part::ATTESTED);
}

bool IsBeyondChecking(const wire::PartReport& report) {
  return report.outcome() == v1::Part::STUCK &&
         std::ranges::all_of(report.receipt().checks(), [](const v1::Check& check) {
           return check.result() == v1::Check::GONE ||
                  (check.result() == v1::Check::UNKNOWN && check.permanent());
         });
}

// The node holds something that the head cannot track. It is stopped, and the node takes no jobs
// for as long as that may hold it.
void StopLeftover(JobState& state, Node& node, const wire::PartReport& report,
                  const std::string& why) {
  const std::string& job_id = report.job_id();
  const auto [entry, added] = node.leftovers.try_emplace(job_id);
  entry->second.holds_node = !IsHarmlesslyStuck(report.outcome(), report.receipt());
  entry->second.may_live =
      report.outcome() != v1::Part::STUCK || HasSurvivors(report.outcome(), report.receipt());
  if (IsBeyondChecking(report)) entry->second.beyond_checking = true;
  if (report.has_job()) entry->second.labels = report.job().spec().labels();
  if (!added) return;
  AddEvent(state, {.kind = v1::Event::PART_STUCK,
                   .job_id = job_id,
                   .node_set = node.record->node_set(),
                   .nodes = node.name(),
                   .detail = absl::StrCat("the agent still holds a part ", why, "; stopping it"),
                   .job_owner = report.job().owner()});
  OrderLeftoverStopped(state, node, job_id, why);
}

}  // namespace

void ReviewLeftover(JobState& state, Node& node, const std::string& job_id) {
  Leftover* leftover = Find(node.leftovers, job_id);
  if (leftover == nullptr) return;
  // A job without a part on the node may only have the same id. An expired one has no parts at all.
  const Job* job = state.jobs.Find(job_id);
  const bool tracked =
      job != nullptr && (job->parts.contains(node.name()) || job->record->job().expired());
  // From now on, the part says whether the node is held.
  if (leftover->untracked && node.open_jobs.contains(job_id)) leftover->holds_node = false;
  leftover->untracked = !tracked;
  NoteLeftovers(state, node);
}

void OnPartReport(JobState& state, Node& node, const wire::PartReport& report) {
  if (!CheckJobId(report.job_id()).ok()) return;
  const bool gone = report.outcome() == v1::Part::VERIFIED;
  if (IsGone(report.outcome()) && !gone) return;  // Only the head can say FENCED or ATTESTED.

  Job* job = state.jobs.Find(report.job_id());
  if (job == nullptr && report.has_job()) job = Recover(state, node, report);
  if (job != nullptr && (report.has_job() || !gone)) RecoverAdmission(state, *job, node, report);
  if (job != nullptr) RecoverGeneration(state, *job, node, report);
  if (job != nullptr && job->parts.contains(node.name()) &&
      !AddHeadResources(state, *job, report.job().head_resources(), /*from_agent=*/true).empty()) {
    SendHeaders(state, *job);  // Those that this head has sent before lacked the resources.
  }
  if (job == nullptr) {
    if (report.has_cancel()) state.tombstones.Add(state.journal, report.job_id(), report.cancel());
    if (!gone) {
      StopLeftover(state, node, report,
                   report.has_job() ? "of a job with nodes outside its set" : "of a forgotten job");
    }
  } else if (node.open_jobs.contains(job->id())) {
    Part& part = job->parts.at(node.name());
    // The agent reports again when it has the order for the present generation.
    if (report.generation() < part.record->generation()) return;
    job->seen_running |= report.outcome() == v1::Part::OUTCOME_UNSPECIFIED && !report.has_cancel();
    const bool denies = DeniesWithoutKnowing(*job, part, node, report);
    if (gone && AwaitsSecondLook(part.status())) {
      if (denies) return;  // The order makes the agent start over, and report again.
      ApplyReport(state, *job, part, AsSecondLook(state, part, report));
    } else if (denies) {
      ApplyReport(state, *job, part, AsLostRecord(*job, part, report));
    } else {
      ApplyReport(state, *job, part, report);
    }
    if (gone) NoteStraysLeft(node, report.receipt());
    const bool owes = report.has_second_look() || part.record->second_look_lost();
    if (gone && part.record->owes_second_look() != owes) {
      part.record.Edit(state.journal).set_owes_second_look(owes);
    }
    Review(state, *job);
  } else {
    if (!gone) StopLeftover(state, node, report, "that counted as gone");
    OnLateReport(state, *job, node, report);
    // A node with nothing left of a job may still be the one that took its cancel.
    if (IsWanted(report.cancel().cause()) &&
        job->record->job().node_set() == node.record->node_set()) {
      StopJob(state, *job, report.cancel().cause(), report.cancel().policy());
    }
  }

  ReviewLeftover(state, node, report.job_id());

  DeferredMessage deferred{state.journal.latest(), node.link};
  const auto& resources = report.receipt().resources();
  if (gone) {
    if (node.leftovers.erase(report.job_id()) > 0) {
      NoteLeftovers(state, node);
      if (job != nullptr && state.awaiting_nodes_since.contains(job->id())) Review(state, *job);
    }
    wire::Release& release = *deferred.message.mutable_release();
    release.set_job_id(report.job_id());
    *release.mutable_cancel() = report.cancel();
    release.set_settled(job != nullptr && IsSettled(*job, node));
    node.releases.push_back(std::move(deferred));
  } else if (std::any_of(resources.begin(), resources.end(), IsOffNode)) {
    deferred.message.mutable_off_node_noted()->set_job_id(report.job_id());
    state.deferred_confirmations.push_back(std::move(deferred));
  }
}

}  // namespace allstop::head
