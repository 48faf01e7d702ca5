#include "head/core/admissions.h"

#include "common/base/printable.h"
#include "common/model/host_range.h"
#include "common/model/outcome.h"
#include "head/core/health.h"
#include "head/core/jobs.h"
#include "head/core/messages.h"
#include "head/core/parts.h"
#include "head/core/records.h"

namespace allstop::head {
namespace {

constexpr int kLeasesToJoin = 10;

Part& Grow(State& state, Job& job, const Node& node, const wire::Incarnation* incarnation) {
  Part& part = AddPart(state, job, node.name(), incarnation);
  std::vector<std::string> by_rank(job.parts.size());
  for (const auto& [name, one] : job.parts) by_rank.at(one.record.part().rank()) = name;
  job.record.mutable_job()->mutable_spec()->set_nodes(0, FoldHosts(by_rank));
  state.unjoined_since.erase(job.id());
  Save(state, job);
  return part;
}

absl::StatusOr<Job*> Create(State& state, const Node& node, const wire::AdmissionRequest& join) {
  const size_t most = SetOf(state, node)->nodes.size();
  const int num_nodes = std::max(join.spec().num_nodes(), 1);
  if (static_cast<size_t>(num_nodes) > most) {
    return Invalid("the job is to have ", num_nodes, " nodes, but the set ", node.record.node_set(),
                   " has ", most);
  }
  v1::CreateJobRequest request;
  request.set_job_id(join.job_id());
  request.set_request_id(join.admission_id());
  *request.mutable_spec() = join.spec();
  request.mutable_spec()->clear_nodes();
  request.mutable_spec()->add_nodes(node.name());
  const std::string& owner = join.adopter().empty() ? join.command().user() : join.adopter();
  RETURN_IF_ERROR(CheckAllowance(state, owner, join.job_id(),
                                 WeightOf(join.spec(), join.command(), num_nodes),
                                 join.adopter().empty() ? Reach::kOwnJobs : Reach::kAnyJob));
  RETURN_IF_ERROR(CreateJob(state, owner, request).status());
  Job& job = state.jobs.at(join.job_id());
  job.record.mutable_job()->mutable_spec()->set_num_nodes(num_nodes);
  return &job;
}

absl::Status CheckJoinable(const State& state, const Job& job, const Node& node,
                           const wire::AdmissionRequest& join) {
  const v1::Job& stored = job.record.job();
  if (stored.has_cause() && stored.cause().kind() != v1::Cause::COMPLETED) {
    return Refused("the job ", job.id(),
                   " has been cancelled or has failed, so nothing of it can start");
  }
  const Part* part = Find(job.parts, node.name());
  const bool has_room = part == nullptr
                            ? AwaitsNodes(job.spec(), job.parts.size())
                            : part->record.admission_id().empty() && !CancelFor(job, *part) &&
                                  !IsGone(part->record.part().outcome());
  const bool started_by_head = stored.has_command() && !job.record.admitted();
  if (!has_room || started_by_head || job.record.adopted() || !join.adopter().empty()) {
    return absl::AlreadyExistsError(absl::StrCat("the job id ", job.id(),
                                                 " is taken, and has no place for ", node.name(),
                                                 "; ids are never reused"));
  }
  const std::string& user = join.command().user();
  if (job.record.admitted() ? stored.command().user() != user
                            : job.record.owner_only() && stored.owner() != user) {
    return absl::PermissionDeniedError(absl::StrCat("the job ", job.id(), " is another user's"));
  }
  if (stored.node_set() != node.record.node_set()) {
    return Refused("the job ", job.id(), " is in the set ", stored.node_set(), ", and ",
                   node.name(), " is not");
  }
  const int num_nodes = std::max(job.spec().num_nodes(), static_cast<int>(job.parts.size()));
  if (join.spec().num_nodes() != 0 && join.spec().num_nodes() != num_nodes) {
    return Invalid("the job ", job.id(), " has ", Count(num_nodes, "node"), ", not ",
                   join.spec().num_nodes());
  }
  RETURN_IF_ERROR(CheckTakeJobs(state, *SetOf(state, node), {node.name()}));
  return CheckStoreWorks(state);
}

absl::Status Admit(State& state, const Node& node, const wire::AdmissionRequest& join) {
  if (join.admission_id().empty()) return Invalid("the join has no id");
  Job* job = Find(state.jobs, join.job_id());
  Part* part = job == nullptr ? nullptr : Find(job->parts, node.name());
  // A repeat. The welcome, or the end of the write, has brought its order.
  if (part != nullptr && part->record.admission_id() == join.admission_id() &&
      !IsGone(part->record.part().outcome())) {
    return absl::OkStatus();
  }
  if (job == nullptr) {
    ASSIGN_OR_RETURN(job, Create(state, node, join));
    part = &job->parts.at(node.name());
  } else {
    RETURN_IF_ERROR(CheckJoinable(state, *job, node, join));
    if (part == nullptr) part = &Grow(state, *job, node, nullptr);
  }

  *part->record.mutable_incarnation() = node.record.incarnation();
  part->record.set_admission_id(join.admission_id());
  Save(state, *part);
  if (!job->record.admitted()) {
    job->record.set_admitted(true);
    v1::Command& command = *job->record.mutable_job()->mutable_command();
    *command.mutable_argv() = join.command().argv();
    command.set_user(join.command().user());
    Save(state, *job);
  }
  AddEvent(state, {.kind = v1::Event::PART_JOINED,
                   .job_id = job->id(),
                   .node_set = node.record.node_set(),
                   .nodes = node.name(),
                   .actor = join.adopter().empty() ? join.command().user() : join.adopter(),
                   .detail = join.adopter().empty() ? "" : "adopted"});
  HoldStart(state, *job);
  return absl::OkStatus();
}

}  // namespace

void OnJoin(State& state, Node& node, const wire::AdmissionRequest& join) {
  const absl::Status status = Admit(state, node, join);
  if (status.ok()) return;
  wire::AdmissionRefusal& refusal = *Send(state, node.link).mutable_admission_refusal();
  refusal.set_job_id(join.job_id());
  refusal.set_admission_id(join.admission_id());
  refusal.set_code(static_cast<int>(status.code()));
  refusal.set_message(MessageOf(status));
}

void RestoreJoin(State& state, Job& job, const Node& node) {
  if (!AwaitsNodes(job.spec(), job.parts.size()) || job.parts.contains(node.name()) ||
      IsFinal(job.record.job().state()) || job.record.job().node_set() != node.record.node_set()) {
    return;
  }
  SendOrder(state, job, Grow(state, job, node, &node.record.incarnation()));
}

void GiveUpOnJoins(State& state) {
  std::vector<Job*> overdue;
  std::vector<Job*> stopped;
  for (const auto& [id, since] : state.unjoined_since) {
    Job& job = state.jobs.at(id);
    const NodeSet& set = state.sets.at(job.record.job().node_set());
    if (job.record.job().has_cause()) {
      stopped.push_back(&job);
    } else if (state.now() - since >= kLeasesToJoin * FromProto(set.policy().lease())) {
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
