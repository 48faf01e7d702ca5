#include "head/core/parts.h"

#include "absl/strings/str_join.h"
#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "common/model/resources.h"
#include "head/core/admissions.h"
#include "head/core/health.h"
#include "head/core/kubernetes.h"
#include "head/core/messages.h"
#include "head/core/off_node.h"
#include "head/core/records.h"

namespace allstop::head {
namespace {

bool IsWorking(const v1::Part& part) { return !part.has_lost() && !Completed(part.receipt()); }

void SetCause(State& state, Job& job, const v1::Cause& cause) {
  v1::Job& stored = *job.record.mutable_job();
  if (stored.has_cause()) return;
  *stored.mutable_cause() = cause;
  stored.set_state(v1::Job::CANCELLING);
  Save(state, job);
}

void OrderStop(State& state, const Job& job, Part& part) {
  if (!part.stop_time) part.stop_time = state.now();
  SendOrder(state, job, part);
}

// Every change to a part's record goes through here, so that the job's counts stay right.
template <typename Change>
void ChangePart(State& state, Job& job, Part& part, Change change) {
  v1::Part& stored = *part.record.mutable_part();
  const bool was_working = IsWorking(stored);
  const bool was_gone = IsGone(stored.outcome());
  const int resources = stored.receipt().resources_size();
  change(stored);
  job.working_parts += static_cast<int>(IsWorking(stored)) - static_cast<int>(was_working);
  if (IsGone(stored.outcome()) && !was_gone) {
    --job.open_parts;
    part.overdue = false;
    Node& node = state.nodes.at(part.node());
    node.open_jobs.erase(job.id());
    if (node.open_jobs.empty()) node.ForgetTrouble();
  }
  // A ladder in progress is not worth a write: the agent reports it again to the next head.
  if (stored.outcome() != v1::Part::PENDING || stored.has_lost() ||
      stored.receipt().resources_size() != resources) {
    Save(state, part);
  }
}

// With no part left working, the job has completed, unless all of its parts were lost.
v1::Cause CauseOfNaturalEnd(const State& state, const Job& job) {
  for (const auto& [node, part] : job.parts) {
    if (Completed(part.record.part().receipt())) {
      return MakeCause(v1::Cause::COMPLETED, "", "", state.wall);
    }
  }
  return job.parts.begin()->second.record.part().lost();
}

// Applies a cause that concerns the part's node.
void LosePart(State& state, Job& job, Part& part, const v1::Cause& cause,
              const v1::StopPolicy& overrides = {}) {
  // Work that was already done is not lost, so the job goes on and only the evidence is awaited.
  const bool alone = EndsOnlyOnePart(cause, job.spec()) || Completed(part.record.part().receipt());
  if (!alone) {
    StopJob(state, job, cause, overrides);
    return;
  }
  if (CancelFor(job, part)) return;
  ChangePart(state, job, part, [&](v1::Part& stored) { *stored.mutable_lost() = cause; });
  AddCauseEvent(state, job, v1::Event::PART_LOST, cause);
  OrderStop(state, job, part);
}

// A cancel that the agent began by itself, heard from a peer, or heard from an earlier head.
void MergeCancel(State& state, Job& job, Part& part, const wire::Cancel& cancel) {
  if (IsAboutANode(cancel.cause()) && cancel.cause().node() == part.node()) {
    LosePart(state, job, part, cancel.cause(), cancel.policy());
  } else if (!EndsOnlyOnePart(cancel.cause(), job.spec())) {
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

void ApplyReport(State& state, Job& job, Part& part, const wire::PartReport& report) {
  if (report.outcome() == v1::Part::STUCK && part.record.part().outcome() != v1::Part::STUCK) {
    AddJobEvent(state, job,
                {.kind = v1::Event::PART_STUCK,
                 .nodes = part.node(),
                 .detail = DescribeStuck(report.receipt())});
  }
  if (report.outcome() != part.record.part().outcome() ||
      !Same(report.receipt(), part.record.part().receipt())) {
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
  if (failure && !part.record.part().has_lost()) StopJob(state, job, *failure, {});
  if (report.has_cancel()) MergeCancel(state, job, part, report.cancel());
  if (IsGone(report.outcome()) && IsWorking(part.record.part())) {
    LosePart(state, job, part,
             MakeCause(v1::Cause::NODE_LOST, part.node(), "the part has ended", state.wall));
  }

  if (report.has_cancel() && part.stop_time && !part.ladder_deadline) {
    TimeLadderFromNow(state, job, part);
    part.overdue = false;
  }
}

// Takes on a job that only its agents know, as after a restore from an old backup.
Job* Adopt(State& state, Node& node, const wire::PartReport& report) {
  const auto nodes = ExpandHosts(report.job().spec().nodes());
  if (!nodes.ok() || nodes->empty()) return nullptr;
  for (const std::string& name : *nodes) {
    const Node* other = Find(state.nodes, name);
    if (other != nullptr && SetOf(state, *other) != nullptr &&
        SetOf(state, *other) != SetOf(state, node)) {
      return nullptr;
    }
  }
  Job& job = AddJob(state, *SetOf(state, node), report.job_id(), report.job());
  job.record.set_adopted(true);
  Save(state, job);
  for (const std::string& name : *nodes) AddPart(state, job, name, nullptr);
  AddJobEvent(state, job, {.kind = v1::Event::JOB_ADOPTED, .nodes = node.name()});
  if (const wire::Cancel* tombstone = FindTombstone(state, job.id(), report.job().owner())) {
    StopJob(state, job, tombstone->cause(), tombstone->policy());
  } else {
    for (const auto& [name, part] : job.parts) SendOrder(state, job, part);
  }
  return &job;
}

// The node holds something that the head cannot track. It is stopped, and the node takes no jobs
// for as long as that may hold it.
void StopStray(State& state, Node& node, const wire::PartReport& report, const std::string& why) {
  const std::string& job_id = report.job_id();
  const bool holds =
      report.outcome() != v1::Part::STUCK || MayHoldNode(report.outcome(), report.receipt());
  if (!node.strays.insert_or_assign(job_id, holds).second) return;
  AddEvent(state, {.kind = v1::Event::PART_STUCK,
                   .job_id = job_id,
                   .node_set = node.record.node_set(),
                   .nodes = node.name(),
                   .detail = absl::StrCat("the agent still holds a part ", why, "; stopping it")});
  wire::PartOrder& order = *Send(state, node.link).mutable_order();
  order.set_job_id(job_id);
  *order.mutable_cancel()->mutable_cause() =
      MakeCause(v1::Cause::NODE_LOST, node.name(), "it is a part " + why, state.wall);
}

}  // namespace

Job& AddJob(State& state, NodeSet& set, const std::string& id, const wire::JobHeader& header) {
  Job& job = state.jobs[id];
  v1::Job& stored = *job.record.mutable_job();
  stored.set_id(id);
  stored.set_state(v1::Job::RUNNING);
  *stored.mutable_spec() = header.spec();
  stored.set_owner(header.owner());
  stored.set_node_set(set.name());
  *stored.mutable_create_time() = header.create_time();
  if (++set.open_jobs == 1) SendRenewals(state, set);
  return job;
}

Part& AttachPart(State& state, Job& job, const wire::PartRecord& record) {
  Part& part = job.parts[record.part().node()];
  part.record = record;
  if (IsWorking(record.part())) ++job.working_parts;
  if (!IsGone(record.part().outcome())) {
    ++job.open_parts;
    NodeNamed(state, part.node()).open_jobs.insert(job.id());
    if (CancelFor(job, part)) part.stop_time = state.now();
  }
  return part;
}

Part& AddPart(State& state, Job& job, const std::string& node,
              const wire::Incarnation* incarnation) {
  wire::PartRecord record;
  record.set_job_id(job.id());
  record.mutable_part()->set_node(node);
  record.mutable_part()->set_rank(static_cast<int>(job.parts.size()));
  if (incarnation != nullptr) *record.mutable_incarnation() = *incarnation;
  Part& part = AttachPart(state, job, record);
  Save(state, part);
  return part;
}

bool StopJob(State& state, Job& job, const v1::Cause& cause, const v1::StopPolicy& overrides) {
  v1::Job& stored = *job.record.mutable_job();
  if (IsFinal(stored.state())) return false;
  if (!stored.has_cancel_policy()) {
    *stored.mutable_cancel_policy() = Override(stored.spec().stop_policy(), overrides);
  } else if (!ShortenGrace(*stored.mutable_cancel_policy(), overrides)) {
    return false;
  }
  SetCause(state, job, cause);
  Save(state, job);
  AddCauseEvent(state, job, v1::Event::JOB_CANCELLING, cause);
  for (auto& [node, part] : job.parts) OrderStop(state, job, part);
  if (state.unjoined_since.erase(job.id()) > 0) Review(state, job);  // No report will come.
  return true;
}

void TimeLadderFromNow(const State& state, const Job& job, Part& part) {
  const v1::FallbackPolicy& policy = state.sets.at(job.record.job().node_set()).policy();
  part.kill_timeout = FromProto(policy.kill_timeout());
  part.ladder_deadline = state.now() + FromProto(CancelFor(job, part)->policy().grace()) +
                         part.kill_timeout + FromProto(policy.ack_timeout());
}

void LoseNode(State& state, Node& node, const v1::Cause& cause) {
  for (const std::string& id : node.open_jobs) {
    Job& job = state.jobs.at(id);
    LosePart(state, job, job.parts.at(node.name()), cause);
    Review(state, job);
  }
}

void DeclareNodeGone(State& state, Node& node, v1::Part::Outcome outcome, const v1::Cause& cause,
                     const std::string& evidence) {
  LoseNode(state, node, cause);
  ForgetChecks(state, node);
  if (node.record.unaccounted() || node.record.seen_off()) {
    node.record.set_unaccounted(false);
    node.record.set_seen_off(false);
    Save(state, node);
  }
  bool left_any = false;
  while (!node.open_jobs.empty()) {
    Job& job = state.jobs.at(*node.open_jobs.begin());
    if (LeaveBehind(state, job, job.parts.at(node.name()))) left_any = true;
    ChangePart(state, job, job.parts.at(node.name()), [&](v1::Part& stored) {
      stored.set_outcome(outcome);
      v1::Receipt& receipt = *stored.mutable_receipt();
      *receipt.mutable_gone_time() = ToProto(state.wall);
      receipt.clear_checks();
      AddCheck(receipt, "power", v1::Check::GONE, evidence);
    });
    Review(state, job);
  }
  node.strays.clear();
  // A machine that takes the node's place may be welcomed before the next tick.
  if (left_any) NoteJobsBeyondAgents(state);
}

void DeclareAttested(State& state, Job& job, Part& part) {
  ChangePart(state, job, part, [](v1::Part& stored) { stored.set_outcome(v1::Part::ATTESTED); });
  if (IsWorking(part.record.part())) {
    LosePart(state, job, part,
             MakeCause(v1::Cause::NODE_LOST, part.node(), "the part has ended", state.wall));
  }
  Review(state, job);
}

void Review(State& state, Job& job) {
  v1::Job& stored = *job.record.mutable_job();
  if (AwaitsNodes(job.spec(), job.parts.size()) && !stored.has_cause()) {
    if (job.open_parts == 0) state.unjoined_since.try_emplace(job.id(), state.now());
    return;
  }
  if (job.parts.empty()) {
    const auto is_over = [](const v1::OffNodePart& part) {
      const auto& checks = part.receipt().checks();
      return IsGone(part.outcome()) || (!checks.empty() && checks[0].permanent());
    };
    if (std::ranges::all_of(stored.off_node_parts(), is_over))
      SetCause(state, job, CauseWithoutNodes(state, job));
  } else if (job.working_parts == 0 && !stored.has_cause()) {
    SetCause(state, job, CauseOfNaturalEnd(state, job));
  }
  if (job.open_parts > 0 || !OffNodePartsAreGone(stored) || IsFinal(stored.state())) return;
  NodeSet* set = Find(state.sets, stored.node_set());
  // A node that is unaccounted for may have joined without this store's knowledge.
  const auto is_unheard = [&](const std::string& name) {
    const Node& node = state.nodes.at(name);
    return job.record.adopted() ? IsUnaccounted(node) : node.record.unaccounted();
  };
  if (AwaitsNodes(job.spec(), job.parts.size()) && set != nullptr &&
      std::ranges::any_of(set->nodes, is_unheard)) {
    state.unjoined_since.try_emplace(job.id(), state.now());
    return;
  }
  state.unjoined_since.erase(job.id());

  ALLSTOP_CHECK(stored.has_cause());
  std::vector<const v1::Part*> parts(job.parts.size());
  for (const auto& [node, part] : job.parts) {
    parts.at(part.record.part().rank()) = &part.record.part();
  }
  Conclude(stored, parts, state.wall);
  state.journal.StopLingering();
  Save(state, job);
  AddJobEvent(state, job,
              {.kind = v1::Event::JOB_ENDED, .detail = v1::Job::State_Name(stored.state())});
  if (set != nullptr && --set->open_jobs == 0) {
    state.held_disarmings[set->name()] = state.journal.latest();
  }
}

void AddJobEvent(State& state, const Job& job, EventFields fields) {
  fields.job_id = job.id();
  fields.node_set = job.record.job().node_set();
  AddEvent(state, fields);
}

void AddCauseEvent(State& state, const Job& job, v1::Event::Kind kind, const v1::Cause& cause) {
  AddJobEvent(state, job,
              {.kind = kind,
               .nodes = cause.node(),
               .actor = cause.actor(),
               .detail = absl::StrCat(ChoiceName(v1::Cause::Kind_Name(cause.kind())),
                                      cause.reason().empty() ? "" : ": ", cause.reason())});
}

void OnPartReport(State& state, Node& node, const wire::PartReport& report) {
  if (!CheckJobId(report.job_id()).ok()) return;
  const bool gone = report.outcome() == v1::Part::VERIFIED;
  if (IsGone(report.outcome()) && !gone) return;  // Only the head can say FENCED or ATTESTED.

  Job* job = Find(state.jobs, report.job_id());
  if (job == nullptr && report.has_job()) job = Adopt(state, node, report);
  if (job != nullptr && report.has_job()) RestoreJoin(state, *job, node);
  if (job != nullptr && job->parts.contains(node.name())) {
    HoldKubernetesJobs(state, *job, report.job().head_resources());
  }
  if (job == nullptr) {
    if (report.has_cancel()) SaveTombstone(state, report.job_id(), report.cancel());
    if (report.has_job() && !gone) {
      StopStray(state, node, report, "of a job with nodes outside its set");
    }
  } else if (node.open_jobs.contains(job->id())) {
    ApplyReport(state, *job, job->parts.at(node.name()), report);
    Review(state, *job);
  } else {
    if (!gone) StopStray(state, node, report, "that counted as gone");
    OnLateReport(state, *job, node, report);
    // A node with nothing left of a job may still be the one that took its cancel.
    if (report.cancel().cause().kind() == v1::Cause::REQUESTED &&
        job->record.job().node_set() == node.record.node_set()) {
      StopJob(state, *job, report.cancel().cause(), report.cancel().policy());
    }
  }

  HeldConfirmation held{state.journal.latest(), node.link};
  const auto& resources = report.receipt().resources();
  if (gone) {
    node.strays.erase(report.job_id());
    wire::Release& release = *held.message.mutable_release();
    release.set_job_id(report.job_id());
    *release.mutable_cancel() = report.cancel();
    node.releases.push_back(std::move(held));
  } else if (std::any_of(resources.begin(), resources.end(), IsOffNode)) {
    held.message.mutable_off_node_noted()->set_job_id(report.job_id());
    state.held_confirmations.push_back(std::move(held));
  }
}

}  // namespace allstop::head
