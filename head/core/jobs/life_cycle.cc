#include "head/core/jobs/life_cycle.h"

#include <algorithm>
#include <set>

#include "common/base/find.h"
#include "common/model/holders.h"
#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/model/natural_end.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "common/model/power.h"
#include "common/model/resources.h"
#include "common/model/second_look.h"
#include "head/core/jobs/job.h"
#include "head/core/jobs/orders.h"
#include "head/core/shared/blind_spots.h"
#include "head/core/shared/messages.h"
#include "head/core/shared/nodes.h"

namespace allstop::head {
namespace {

// For one actor and one job. Attaching or signalling again is as easy as cancelling again.
constexpr int kMostRepeatedEvents = 100;

bool IsOneTooMany(Job& job, const EventFields& fields) {
  const bool cancel = fields.kind == v1::Event::JOB_CANCELLING;
  if (!cancel && fields.kind != v1::Event::RESOURCES_ATTACHED &&
      fields.kind != v1::Event::JOB_SIGNALLED) {
    return false;
  }
  int& count = job.event_counts[{fields.kind, fields.actor}];
  if (count == (cancel ? kMostCancelEvents : kMostRepeatedEvents)) return true;
  ++count;
  return false;
}

void SetCause(JobState& state, Job& job, const v1::Cause& cause) {
  if (job.record->job().has_cause()) return;
  v1::Job& stored = *job.record.Edit(state.journal).mutable_job();
  *stored.mutable_cause() = cause;
  stored.set_state(v1::Job::CANCELLING);
}

std::vector<const v1::Part*> PartsByRank(const Job& job) {
  std::vector<const v1::Part*> parts(job.parts.size());
  for (const auto& [node, part] : job.parts) parts.at(part.status().rank()) = &part.status();
  return parts;
}

// Why a job without nodes has ended, once its Kubernetes Jobs have all ended by themselves.
v1::Cause CauseWithoutNodes(const JobState& state, const Job& job) {
  for (const v1::OffNodePart& part : job.record->job().off_node_parts()) {
    if (Completed(part.receipt())) continue;
    return MakeCause(v1::Cause::REQUESTED, "",
                     ShowResource(part.resource()) + " was deleted, but not by Allstop",
                     state.wall);
  }
  return MakeCause(v1::Cause::COMPLETED, "", "its Kubernetes Jobs have completed", state.wall);
}

// Gives a cause to a job that has nothing left to do.
void NoteNaturalEnd(JobState& state, Job& job) {
  const v1::Job& stored = job.record->job();
  const auto is_over = [](const v1::OffNodePart& part) {
    const auto& checks = part.receipt().checks();
    return IsGone(part.outcome()) || (!checks.empty() && checks[0].permanent());
  };
  if (stored.has_cause()) return;
  if (!job.parts.empty()) {
    // The count spares a look at every part after each report.
    if (job.working_parts > 0) return;
    SetCause(state, job, CauseOfNaturalEnd(PartsByRank(job), state.wall).value());
    for (auto& [node, part] : job.parts) {
      if (part.record->has_remote_commands()) OrderStop(state, job, part);
    }
  } else if (std::ranges::all_of(stored.off_node_parts(), is_over)) {
    SetCause(state, job, CauseWithoutNodes(state, job));
  }
}

// A lost store may have had a job of the same id, which a later `exec` was meant to join. Once that
// job would have stopped waiting for nodes, the id stands for a new one.
Provenance ProvenanceOf(const Job& job, const NodeSet& set) {
  if (job.record->recovered()) return Provenance::kRecovered;
  return job.added_at < kLeasesToWait * FromProto(set.policy().lease()) ? Provenance::kMayBeOlder
                                                                        : Provenance::kMadeHere;
}

// A node that is off has no strays, and one that has left the set is no longer the job's.
bool NeedsSecondLook(const JobState& state, const Job& job, const Part& part) {
  if (!part.record->owes_second_look() || part.status().outcome() != v1::Part::VERIFIED) {
    return false;
  }
  const Node* node = Find(state.nodes, part.node());
  return node != nullptr && node->record->node_set() == job.record->job().node_set() &&
         SetOf(state, *node)->policy().strays() != v1::FallbackPolicy::NAME &&
         !power::IsOff(node->record->power());
}

// This comes last, so that a suspect has had its reason to end with the job's other parts.
void OrderSecondLooks(JobState& state, Job& job) {
  if (!AnswersForSuspects(job.record->job().cause())) return;
  for (auto& [node, part] : job.parts) {
    if (!NeedsSecondLook(state, job, part)) continue;
    ChangePart(state, job, part, [](v1::Part& stored) { AwaitSecondLook(stored); });
    part.stop_time.reset();
    part.ladder_deadline.reset();
    OrderStop(state, job, part);
  }
}

// For a job that lacks nodes and is about to end. If the head's store has been lost or restored, a
// node whose agent has lost its state too may have joined. Each such node gets a part.
void AddForgottenAdmissions(JobState& state, Job& job) {
  const bool from_backup = state.record->from_backup() && job.added_at == AwakeTime();
  const NodeSet* set = Find(state.sets, job.record->job().node_set());
  if (!AwaitsNodes(job.spec(), job.parts.size()) || set == nullptr ||
      !(job.record->recovered() || from_backup)) {
    return;
  }
  const absl::Time create_time = FromProto(job.record->job().create_time());
  for (const std::string& name : set->nodes) {
    if (job.parts.contains(name) || WouldRemember(state.nodes.at(name), create_time)) continue;
    OrderStop(state, job, Grow(state, job, name, nullptr));
  }
}

// Only the stored cause keeps the next head from starting what has not started. The agents' records
// may be on the same full disk, and a node that has yet to join has none.
bool CouldStartAfterARestart(const JobState& state, const Job& job) {
  const auto is_unstarted = [](const auto& named) {
    return !named.second.status().receipt().has_start_time();
  };
  return state.journal.Stored(job.start_revision) && !state.journal.Stored(job.record.revision()) &&
         (AwaitsNodes(job.spec(), job.parts.size()) ||
          std::ranges::any_of(job.parts, is_unstarted));
}

void EndJob(JobState& state, Job& job) {
  v1::Job& stored = *job.record.Edit(state.journal).mutable_job();
  ALLSTOP_CHECK(stored.has_cause());
  Conclude(stored, PartsByRank(job), state.wall);
  state.journal.StopLingering();
  state.awaiting_nodes_since.erase(job.id());
  state.allowances.Note(*job.record, job.parts.size());
  AddJobEvent(state, job,
              {.kind = v1::Event::JOB_ENDED, .detail = v1::Job::State_Name(stored.state())});
  NodeSet* set = Find(state.sets, stored.node_set());
  if (set != nullptr && --set->open_jobs == 0) {
    state.deferred_disarmings[set->name()] = state.journal.latest();
  }
}

}  // namespace

Job& AddJob(JobState& state, NodeSet* set, const std::string& id, const wire::JobHeader& header) {
  wire::JobRecord record;
  record.mutable_job()->set_id(id);
  ALLSTOP_CHECK(state.jobs.Knows(id));
  Job& job = state.jobs.Add(Job(record));
  job.added_at = state.now();
  v1::Job& stored = *job.record.Edit(state.journal).mutable_job();
  stored.set_state(v1::Job::RUNNING);
  *stored.mutable_spec() = header.spec();
  stored.set_owner(header.owner());
  *stored.mutable_create_time() = header.create_time();
  if (set != nullptr) {
    stored.set_node_set(set->name());
    job.terms_version = set->record->terms_version();
    if (++set->open_jobs == 1) SendRenewals(state, *set);
  }
  return job;
}

Part& AttachPart(JobState& state, Job& job, const wire::PartRecord& record) {
  Part& part = job.parts.try_emplace(record.part().node(), record).first->second;
  if (record.part().rank() == 0) job.first_node = part.node();
  if (IsWorking(record.part())) ++job.working_parts;
  if (record.part().through_ssh()) ++job.ssh_parts;
  if (!IsGone(record.part().outcome())) {
    ++job.open_parts;
    NodeNamed(state, part.node()).open_jobs.insert(job.id());
    if (IsCancelled(job, part)) part.stop_time = state.now();
  }
  return part;
}

Part& AddPart(JobState& state, Job& job, const std::string& node,
              const wire::Incarnation* incarnation) {
  wire::PartRecord record;
  record.set_job_id(job.id());
  record.mutable_part()->set_node(node);
  record.mutable_part()->set_rank(static_cast<int>(job.parts.size()));

  Part& part = AttachPart(state, job, record);
  wire::PartRecord& stored = part.record.Edit(state.journal);
  if (incarnation != nullptr) *stored.mutable_incarnation() = *incarnation;
  return part;
}

Part& Grow(JobState& state, Job& job, const std::string& node,
           const wire::Incarnation* incarnation) {
  Part& part = AddPart(state, job, node, incarnation);
  std::vector<std::string> by_rank(job.parts.size());
  for (const auto& [name, one] : job.parts) by_rank.at(one.status().rank()) = name;
  job.record.Edit(state.journal).mutable_job()->mutable_spec()->set_nodes(0, FoldHosts(by_rank));
  state.awaiting_nodes_since.erase(job.id());
  state.allowances.Note(*job.record, job.parts.size());
  return part;
}

void ChangePart(JobState& state, Job& job, Part& part,
                const std::function<void(v1::Part&)>& change) {
  v1::Part stored = part.status();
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
  } else if (was_gone && !IsGone(stored.outcome())) {
    ++job.open_parts;
    state.nodes.at(part.node()).open_jobs.insert(job.id());
  }
  if (stored.outcome() == v1::Part::PENDING && !stored.has_lost() && !was_gone &&
      stored.receipt().resources_size() == resources) {
    part.progress = std::move(stored);
  } else {
    part.progress.reset();
    *part.record.Edit(state.journal).mutable_part() = std::move(stored);
  }
}

bool StopJob(JobState& state, Job& job, const v1::Cause& cause, const v1::StopPolicy& overrides) {
  if (job.ended()) return false;
  const v1::Job& stored = job.record->job();
  v1::StopPolicy policy = stored.has_cancel_policy()
                              ? stored.cancel_policy()
                              : Override(job.spec().stop_policy(), overrides);
  if (stored.has_cancel_policy() && !ShortenGrace(policy, overrides)) return false;
  *job.record.Edit(state.journal).mutable_job()->mutable_cancel_policy() = policy;
  SetCause(state, job, cause);
  AddCauseEvent(state, job, v1::Event::JOB_CANCELLING, cause);
  for (auto& [node, part] : job.parts) OrderStop(state, job, part);
  // A job that only awaits more nodes has no part whose report would lead to a review.
  if (state.awaiting_nodes_since.erase(job.id()) > 0) Review(state, job);
  return true;
}

void OrderStop(JobState& state, const Job& job, Part& part) {
  // A job may well end during a short outage, which must harm nothing. So only a cancel has
  // deadlines, and any other end is left to the lease.
  if (!part.stop_time && IsCancelled(job, part)) part.stop_time = state.now();
  SendOrder(state, job, part);
}

void LosePart(JobState& state, Job& job, Part& part, const v1::Cause& cause,
              const v1::StopPolicy& overrides) {
  // Work that was already done is not lost, so the job goes on and only the evidence is awaited.
  const bool alone = EndsOnlyOnePart(cause, job.spec()) ||
                     (Completed(part.status().receipt()) && !part.record->has_remote_commands());
  if (!alone) {
    StopJob(state, job, cause, overrides);
    return;
  }
  if (IsCancelled(job, part)) return;
  ChangePart(state, job, part, [&](v1::Part& stored) { *stored.mutable_lost() = cause; });
  AddCauseEvent(state, job, v1::Event::PART_LOST, cause);
  OrderStop(state, job, part);
}

void TimeLadderFromNow(const JobState& state, const Job& job, Part& part) {
  const v1::FallbackPolicy& policy = state.sets.at(job.record->job().node_set()).policy();
  part.kill_timeout = FromProto(policy.kill_timeout());
  part.ladder_deadline = state.now() + FromProto(CancelFor(job, part)->policy().grace()) +
                         part.kill_timeout + FromProto(policy.ack_timeout());
}

std::vector<const Node*> NodesThatMayHaveUnknownParts(const JobState& state, const Job& job) {
  std::vector<const Node*> nodes;
  const NodeSet* set = Find(state.sets, job.record->job().node_set());
  std::set<std::string> reached_by_ssh;
  for (const auto& [name, part] : job.parts) {
    reached_by_ssh.insert(part.record->ssh_nodes().begin(), part.record->ssh_nodes().end());
    if (part.status().outcome() != v1::Part::FENCED) continue;
    const Node* node = Find(state.nodes, name);
    if (node != nullptr && HasComeBack(*node, job.id())) nodes.push_back(node);
  }
  const bool awaits_nodes = AwaitsNodes(job.spec(), job.parts.size());
  if (set == nullptr || (!awaits_nodes && reached_by_ssh.empty())) return nodes;
  for (const auto& [name, node] : state.nodes) {
    const bool may_have_one = awaits_nodes && !job.parts.contains(name);
    if ((may_have_one || reached_by_ssh.contains(name)) &&
        MayBeAdmittedUnseen(node, *set, ProvenanceOf(job, *set))) {
      nodes.push_back(&node);
    }
  }
  return nodes;
}

void Review(JobState& state, Job& job) {
  if (AwaitsNodes(job.spec(), job.parts.size()) && !job.record->job().has_cause()) {
    if (job.open_parts == 0) state.awaiting_nodes_since.try_emplace(job.id(), state.now());
    return;
  }
  NoteNaturalEnd(state, job);
  if (job.open_parts > 0 || !OffNodePartsAreGone(job.record->job()) || job.ended()) return;
  OrderSecondLooks(state, job);
  const bool awaits_word = job.open_parts == 0 && !NodesThatMayHaveUnknownParts(state, job).empty();
  if (job.open_parts == 0 && !awaits_word) AddForgottenAdmissions(state, job);
  if (job.open_parts > 0) {
    state.awaiting_nodes_since.erase(job.id());
  } else if (awaits_word) {
    state.awaiting_nodes_since.try_emplace(job.id(), state.now());
  } else if (CouldStartAfterARestart(state, job)) {
    state.awaiting_nodes_since.try_emplace(job.id(), state.now());
    state.deferred_ends[job.id()] = job.record.revision();
    state.journal.StopLingering();
  } else {
    EndJob(state, job);
  }
}

void AddJobEvent(JobState& state, Job& job, EventFields fields) {
  if (IsOneTooMany(job, fields)) return;
  fields.job_id = job.id();
  fields.job_owner = job.record->job().owner();
  fields.node_set = job.record->job().node_set();
  AddEvent(state, fields);
}

void AddCauseEvent(JobState& state, Job& job, v1::Event::Kind kind, const v1::Cause& cause) {
  AddJobEvent(state, job,
              {.kind = kind,
               .nodes = cause.node(),
               .actor = cause.actor(),
               .detail = absl::StrCat(ChoiceName(v1::Cause::Kind_Name(cause.kind())),
                                      cause.reason().empty() ? "" : ": ", cause.reason())});
}

}  // namespace allstop::head
