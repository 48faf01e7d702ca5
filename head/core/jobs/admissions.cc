#include "head/core/jobs/admissions.h"

#include "common/base/find.h"
#include "common/base/printable.h"
#include "common/model/host_range.h"
#include "common/model/outcome.h"
#include "head/core/jobs/allowances.h"
#include "head/core/jobs/deferred.h"
#include "head/core/jobs/job.h"
#include "head/core/jobs/life_cycle.h"
#include "head/core/jobs/orders.h"
#include "head/core/jobs/placement.h"
#include "head/core/jobs/ssh_parts.h"
#include "head/core/jobs/starts.h"
#include "head/core/shared/blind_spots.h"
#include "head/core/shared/messages.h"
#include "head/core/shared/nodes.h"
#include "head/core/shared/terms.h"
#include "head/core/types/requests.h"

namespace allstop::head {
namespace {

// After a restore or a take-over, a job that seems new may have parts and a cancel on nodes that
// have yet to call, and those may not know of this node. They are given a lease to do so.
absl::Status CheckNoOtherPartsAreDue(const JobState& state, const NodeSet& set,
                                     const std::string& job_id) {
  for (const std::string& name : set.nodes) {
    if (!IsExpectedToReport(state, set, state.nodes.at(name))) continue;
    return absl::UnavailableError(absl::StrCat(name, " may have a part of the job ", job_id,
                                               ", and has yet to report to this head"));
  }
  return absl::OkStatus();
}

absl::StatusOr<Job*> Create(JobState& state, const Node& node,
                            const wire::AdmissionRequest& request) {
  const size_t most = SetOf(state, node)->nodes.size();
  const int num_nodes = std::max(request.spec().num_nodes(), 1);
  if (static_cast<size_t>(num_nodes) > most) {
    return Invalid("the job is to have ", num_nodes, " nodes, but the set ",
                   node.record->node_set(), " has ", most);
  }
  if (num_nodes > 1) {
    RETURN_IF_ERROR(CheckNoOtherPartsAreDue(state, *SetOf(state, node), request.job_id()));
  }
  v1::CreateJobRequest create;
  create.set_job_id(request.job_id());
  create.set_request_id(request.admission_id());
  *create.mutable_spec() = request.spec();
  create.mutable_spec()->clear_nodes();
  create.mutable_spec()->add_nodes(node.name());
  const std::string& owner =
      request.adopter().empty() ? request.command().user() : request.adopter();
  RETURN_IF_ERROR(CheckAllowance(state, owner, request.job_id(),
                                 WeightOf(request.spec(), request.command(), num_nodes),
                                 request.adopter().empty() ? Reach::kOwnJobs : Reach::kAnyJob));
  RETURN_IF_ERROR(CreateJob(state, owner, create, Reach::kAnyJob, &request).status());
  Job& job = state.jobs.at(request.job_id());
  job.record.Edit(state.journal).mutable_job()->mutable_spec()->set_num_nodes(num_nodes);
  return &job;
}

// Without the head, a job that lacks nodes counts as gone once every node that its agents know of
// has said so. A node that is new to the set therefore joins only when they all know of it.
absl::Status CheckKnownToOtherParts(const JobState& state, const Job& job, const Node& node) {
  if (node.member_since_terms <= job.terms_version) return absl::OkStatus();
  for (const auto& [name, part] : job.parts) {
    const Node* other = Find(state.nodes, name);
    if (other == nullptr || !IsBehind(*other, node.member_since_terms)) continue;
    return absl::UnavailableError(absl::StrCat(name, " has a part of the job ", job.id(),
                                               ", and has yet to hear that ", node.name(),
                                               " is in its set"));
  }
  return absl::OkStatus();
}

absl::Status CheckAdmissible(const JobState& state, const Job& job, const Node& node,
                             const wire::AdmissionRequest& request) {
  const v1::Job& stored = job.record->job();
  if (stored.has_cause() && stored.cause().kind() != v1::Cause::COMPLETED) {
    return WithReason(Refused("the job ", job.id(),
                              " has been cancelled or has failed, so nothing of it can start"),
                      reason::kJobCancelled);
  }
  const Part* part = Find(job.parts, node.name());
  const bool has_room = part == nullptr
                            ? AwaitsNodes(job.spec(), job.parts.size())
                            : part->record->admission_id().empty() && !CancelFor(job, *part) &&
                                  !IsGone(part->status().outcome());
  const bool started_by_head = stored.has_command() && !job.record->admitted();
  if (!has_room || started_by_head || job.record->recovered() || !request.adopter().empty()) {
    return absl::AlreadyExistsError(absl::StrCat("the job id ", job.id(),
                                                 " is taken, and has no place for ", node.name(),
                                                 "; ids are never reused"));
  }
  const std::string& user = request.command().user();
  if (job.record->admitted() ? stored.command().user() != user
                             : job.record->owner_only() && stored.owner() != user) {
    return absl::PermissionDeniedError(absl::StrCat("the job ", job.id(), " is another user's"));
  }
  if (stored.node_set() != node.record->node_set()) {
    return Refused("the job ", job.id(), " is in the set ", stored.node_set(), ", and ",
                   node.name(), " is not");
  }
  const int num_nodes = NumNodesOf(job);
  if (request.spec().num_nodes() != 0 && request.spec().num_nodes() != num_nodes) {
    return Invalid("the job ", job.id(), " has ", Count(num_nodes, "node"), ", not ",
                   request.spec().num_nodes());
  }
  if (part == nullptr) RETURN_IF_ERROR(CheckKnownToOtherParts(state, job, node));
  RETURN_IF_ERROR(CheckTakeJobs(state, *SetOf(state, node), {node.name()}));
  return CheckStoreWorks(state);
}

absl::Status Admit(JobState& state, const Node& node, const wire::AdmissionRequest& request) {
  if (request.admission_id().empty()) return Invalid("the admission has no id");
  Job* job = state.jobs.Find(request.job_id());
  Part* part = job == nullptr ? nullptr : Find(job->parts, node.name());
  // A repeat needs no answer, since the welcome, or the end of the write, brings its order.
  if (part != nullptr && part->record->admission_id() == request.admission_id() &&
      !IsGone(part->status().outcome())) {
    return absl::OkStatus();
  }
  if (request.through_ssh()) return AdmitThroughSsh(state, node, request);
  if (job == nullptr) {
    ASSIGN_OR_RETURN(job, Create(state, node, request));
    part = &job->parts.at(node.name());
  } else {
    RETURN_IF_ERROR(CheckAdmissible(state, *job, node, request));
    if (part == nullptr) part = &Grow(state, *job, node.name(), nullptr);
  }

  *part->record.Edit(state.journal).mutable_incarnation() = node.record->incarnation();
  part->record.Edit(state.journal).set_admission_id(request.admission_id());
  if (!job->record->admitted()) {
    job->record.Edit(state.journal).set_admitted(true);
    v1::Command& command = *job->record.Edit(state.journal).mutable_job()->mutable_command();
    *command.mutable_argv() = request.command().argv();
    command.set_user(request.command().user());
  }
  AddJobEvent(state, *job,
              {.kind = v1::Event::PART_JOINED,
               .nodes = node.name(),
               .actor = request.adopter().empty() ? request.command().user() : request.adopter(),
               .detail = request.adopter().empty() ? "" : "adopted"});
  DeferStart(state, *job);
  return absl::OkStatus();
}

}  // namespace

void OnAdmissionRequest(JobState& state, Node& node, const wire::AdmissionRequest& request) {
  const absl::Status status = Admit(state, node, request);
  if (!status.ok()) RefuseAdmission(state, node.link, request, status);
}

void RefuseAdmission(JobState& state, LinkId link, const wire::AdmissionRequest& request,
                     const absl::Status& status) {
  wire::AdmissionRefusal& refusal = *Send(state, link).mutable_admission_refusal();
  refusal.set_job_id(request.job_id());
  refusal.set_admission_id(request.admission_id());
  refusal.set_code(static_cast<int>(status.code()));
  refusal.set_message(MessageOf(status));
  refusal.set_reason(ReasonOf(status));
}

void RecoverAdmission(JobState& state, Job& job, const Node& node, const wire::PartReport& report) {
  if (!AwaitsNodes(job.spec(), job.parts.size()) || IsFinal(job.record->job().state()) ||
      job.record->job().node_set() != node.record->node_set()) {
    return;
  }
  std::vector<std::string> names = {node.name()};
  // A part with only remote commands began when the job had all of its own nodes, and names them.
  if (report.generation() > 0) {
    names = ExpandHosts(report.job().spec().nodes()).value_or(std::vector<std::string>());
  }
  for (const std::string& name : names) {
    const Node* member = Find(state.nodes, name);
    if (job.parts.contains(name) || member == nullptr ||
        member->record->node_set() != node.record->node_set()) {
      continue;
    }
    Part& part = Grow(state, job, name, member == &node ? &node.record->incarnation() : nullptr);
    OrderStop(state, job, part);
  }
}

void GiveUpOnMissingNodes(JobState& state) {
  std::vector<Job*> overdue;
  std::vector<Job*> stopped;
  for (const auto& [id, since] : state.awaiting_nodes_since) {
    Job& job = state.jobs.at(id);
    const NodeSet& set = state.sets.at(job.record->job().node_set());
    if (job.record->job().has_cause()) {
      stopped.push_back(&job);
    } else if (state.now() - since >= kLeasesToWait * FromProto(set.policy().lease())) {
      overdue.push_back(&job);
    }
  }
  for (Job* job : stopped) Review(state, *job);
  for (Job* job : overdue) {
    const std::string why = absl::StrCat("only ", job->parts.size(), " of its ",
                                         job->spec().num_nodes(), " nodes ever joined");
    StopJob(state, *job, MakeCause(v1::Cause::PART_FAILED, "", why, state.wall), {});
  }
}

}  // namespace allstop::head
