#include "head/core/jobs/starts.h"

#include "absl/strings/match.h"
#include "common/base/printable.h"
#include "common/model/command.h"
#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/model/policy.h"
#include "common/model/requests.h"
#include "head/core/jobs/allowances.h"
#include "head/core/jobs/attach.h"
#include "head/core/jobs/attempts.h"
#include "head/core/jobs/deferred.h"
#include "head/core/jobs/life_cycle.h"
#include "head/core/jobs/off_node.h"
#include "head/core/jobs/placement.h"
#include "head/core/shared/nodes.h"

namespace allstop::head {
namespace {

constexpr size_t kMaxCommandBytes = 1 << 20;
// An admin has no allowance, but the orders for one job are all in memory at once.
constexpr size_t kHeaviestJob = size_t{1} << 30;

struct CheckedSpec {
  v1::JobSpec spec;
  std::vector<std::string> nodes;
};

// A hostfile may have full DNS names where `join` has named the nodes after their first labels.
void UseShortNames(const JobState& state, std::vector<std::string>& names) {
  std::set<std::string> taken(names.begin(), names.end());
  for (std::string& name : names) {
    const std::string first(ShortHostName(name));
    if (!state.nodes.contains(name) && state.nodes.contains(first) && taken.insert(first).second)
      name = first;
  }
}

absl::StatusOr<CheckedSpec> CheckSpec(const JobState& state, const v1::JobSpec& given) {
  CheckedSpec checked{.spec = given};
  v1::JobSpec& spec = checked.spec;
  ASSIGN_OR_RETURN(checked.nodes, ExpandHosts(given.nodes()));
  if (checked.nodes.empty()) return Invalid("a job needs at least one node");
  UseShortNames(state, checked.nodes);
  spec.DiscardUnknownFields();
  spec.clear_nodes();
  spec.clear_num_nodes();
  spec.add_nodes(FoldHosts(checked.nodes));
  RETURN_IF_ERROR(CheckLabels(spec.labels()));
  RETURN_IF_ERROR(CheckNoFollow(spec.no_follow()));
  RETURN_IF_ERROR(CheckTimeLimit(spec));
  RETURN_IF_ERROR(CheckAttempt(spec));
  ASSIGN_OR_RETURN(const v1::StopPolicy policy, CheckStopPolicy(spec.stop_policy()));
  *spec.mutable_stop_policy() = Override(DefaultStopPolicy(), policy);
  if (!v1::JobSpec::OnNodeLost_IsValid(spec.on_node_lost())) {
    return Invalid("on_node_lost has the unknown value ", spec.on_node_lost());
  }
  if (spec.on_node_lost() != v1::JobSpec::CONTINUE) spec.set_on_node_lost(v1::JobSpec::CANCEL);
  return checked;
}

absl::Status CheckCommand(const v1::Command& given) {
  if (given.argv().empty() || given.argv(0).empty()) return Invalid("the command is empty");
  if (given.ByteSizeLong() > kMaxCommandBytes) {
    return Invalid("the command and its environment are larger than 1 MiB");
  }
  ASSIGN_OR_RETURN(const v1::Command command, Unescaped(given));
  std::vector<absl::string_view> texts = {command.working_directory(), command.user()};
  texts.insert(texts.end(), command.argv().begin(), command.argv().end());
  for (const auto& variable : command.environment()) {
    if (variable.first.empty() || absl::StrContains(variable.first, '=')) {
      return Invalid(Quote(variable.first), " is not the name of an environment variable");
    }
    texts.insert(texts.end(), {variable.first, variable.second});
  }
  for (const absl::string_view text : texts) {
    if (absl::StrContains(text, '\0')) return Invalid(Quote(text), " contains a NUL byte");
  }
  if (!command.working_directory().empty() && command.working_directory()[0] != '/') {
    return Invalid("the working directory ", Quote(command.working_directory()),
                   " is not absolute");
  }
  return absl::OkStatus();
}

// The set that has all of the nodes.
absl::StatusOr<NodeSet*> SetFor(JobState& state, const CheckedSpec& job) {
  RETURN_IF_ERROR(NodesInSets(state, job.spec.nodes()).status());
  NodeSet* set = SetOf(state, state.nodes.at(job.nodes[0]));
  for (const std::string& name : job.nodes) {
    const NodeSet* own = SetOf(state, state.nodes.at(name));
    if (own == set) continue;
    return Invalid("a job's nodes must be of one set, but ", name, " is in ", own->name(),
                   " and others are in ", set->name());
  }
  if (job.spec.on_node_lost() == v1::JobSpec::CONTINUE && FencesWholeSet(set->policy())) {
    return Refused("a job can continue without a lost node only if its set has the scope ",
                   "failed-nodes or the fallback kill-jobs, and ", set->name(), " has neither");
  }
  return set;
}

absl::Status CheckPlacement(JobState& state, const CheckedSpec& job, Work work) {
  ASSIGN_OR_RETURN(const NodeSet* set, SetFor(state, job));
  return CheckTakeJobs(state, *set, job.nodes, work);
}

absl::Status Taken(const std::string& id) {
  return absl::AlreadyExistsError(absl::StrCat(
      "the job id ", id, " is taken, and ids are never reused; give a retry a new id"));
}

absl::Status WasCancelled(const std::string& id) {
  return WithReason(Refused("the job ", id, " has been cancelled, so it can never start"),
                    reason::kJobCancelled);
}

absl::StatusOr<Job*> Create(JobState& state, const std::string& actor, const std::string& id,
                            const CheckedSpec& checked, const std::string& request_id, Reach reach,
                            const wire::AdmissionRequest* admission) {
  if (state.tombstones.For(id, actor) != nullptr) return WasCancelled(id);
  ASSIGN_OR_RETURN(NodeSet * set, SetFor(state, checked));
  const bool adopts = admission != nullptr && !admission->adopter().empty();
  const absl::Status placed =
      CheckTakeJobs(state, *set, checked.nodes, adopts ? Work::kExisting : Work::kNew);
  // An attempt that cannot start ends no other. But a quarantine may be the earlier one's doing.
  if (ReasonOf(placed) != reason::kNodeQuarantined) RETURN_IF_ERROR(placed);
  RETURN_IF_ERROR(CheckStoreWorks(state));
  RETURN_IF_ERROR(EndEarlierAttempts(state, actor, checked.spec, *set, admission));
  RETURN_IF_ERROR(placed);

  wire::JobHeader header;
  *header.mutable_spec() = checked.spec;
  header.set_owner(actor);
  *header.mutable_create_time() = ToProto(state.wall);
  Job& job = AddJob(state, set, id, header);
  job.record.Edit(state.journal).set_create_request_id(request_id);
  job.record.Edit(state.journal).set_owner_only(reach == Reach::kOwnJobs);
  for (const std::string& name : checked.nodes) {
    AddPart(state, job, name, &state.nodes.at(name).record->incarnation());
  }
  AddJobEvent(state, job,
              {.kind = v1::Event::JOB_CREATED, .nodes = checked.spec.nodes(0), .actor = actor});
  return &job;
}

absl::Status CheckIds(const std::string& job_id, const std::string& request_id) {
  if (request_id.size() > 128) return Invalid("the request id is longer than 128 bytes");
  return CheckJobId(job_id);
}

absl::StatusOr<const Job*> Preview(JobState& state, const v1::CreateJobRequest& request,
                                   CheckedSpec& checked) {
  if (const Job* job = state.jobs.Find(request.job_id())) {
    checked.spec.set_num_nodes(job->spec().num_nodes());
    const bool repeat =
        job->record->create_request_id() == request.request_id() && Same(job->spec(), checked.spec);
    if (repeat) return job;
    return Taken(job->id());
  }
  if (state.tombstones.For(request.job_id()) != nullptr) return WasCancelled(request.job_id());
  return nullptr;
}

}  // namespace

absl::Status CheckAllowance(const JobState& state, const std::string& owner, const std::string& id,
                            size_t weight, Reach reach) {
  const size_t most =
      std::max(state.settings.job_bytes, reach == Reach::kAnyJob ? kHeaviestJob : 0);
  if (weight > most) {
    return Invalid("the command and the labels, once for each node, are larger than ", most >> 20U,
                   " MiB");
  }
  if (reach == Reach::kAnyJob || state.allowances.OpenBytes(owner, id) + weight <= most) {
    return absl::OkStatus();
  }
  return absl::ResourceExhaustedError(
      absl::StrCat("the unfinished jobs of ", owner, " would take up more than ", most >> 20U,
                   " MiB of the head; wait for some to end, or cancel them"));
}

absl::StatusOr<const Job*> PreviewAdoption(JobState& state, const v1::CreateJobRequest& request) {
  RETURN_IF_ERROR(CheckIds(request.job_id(), request.request_id()));
  ASSIGN_OR_RETURN(CheckedSpec checked, CheckSpec(state, request.spec()));
  ASSIGN_OR_RETURN(const Job* repeated, Preview(state, request, checked));
  if (repeated == nullptr) RETURN_IF_ERROR(CheckPlacement(state, checked, Work::kExisting));
  return repeated;
}

absl::StatusOr<const Job*> CreateJob(JobState& state, const std::string& actor,
                                     const v1::CreateJobRequest& request, Reach reach,
                                     const wire::AdmissionRequest* admission) {
  RETURN_IF_ERROR(CheckIds(request.job_id(), request.request_id()));
  ASSIGN_OR_RETURN(CheckedSpec checked, CheckSpec(state, request.spec()));
  ASSIGN_OR_RETURN(const Job* repeated, Preview(state, request, checked));
  if (repeated != nullptr) {
    if (!CheckReach(repeated->record->job(), actor, reach).ok()) return Taken(repeated->id());
    return repeated;
  }
  RETURN_IF_ERROR(CheckAllowance(state, actor, request.job_id(),
                                 WeightOf(checked.spec, {}, checked.nodes.size()), reach));
  ASSIGN_OR_RETURN(Job * job, Create(state, actor, request.job_id(), checked, request.request_id(),
                                     reach, admission));
  DeferStart(state, *job);
  return job;
}

absl::StatusOr<const Job*> RunJob(JobState& state, const std::string& actor,
                                  const v1::RunJobRequest& request, Reach reach) {
  RETURN_IF_ERROR(CheckIds(request.job_id(), request.request_id()));
  RETURN_IF_ERROR(CheckCommand(request.command()));
  Job* job = state.jobs.Find(request.job_id());
  if (job != nullptr && (job->parts.empty() || job->record->job().abridged() ||
                         !CheckReach(job->record->job(), actor, reach).ok())) {
    return Taken(job->id());
  }
  Repeated<v1::Resource> head_resources;
  if (job == nullptr || !job->record->job().has_command()) {
    ASSIGN_OR_RETURN(head_resources,
                     CheckCommandResources(state, request.job_id(), request.command()));
  }
  ASSIGN_OR_RETURN(
      const CheckedSpec checked,
      CheckSpec(state, job == nullptr || request.has_spec() ? request.spec() : job->spec()));
  if (job == nullptr || !job->record->job().has_command()) {
    RETURN_IF_ERROR(CheckAllowance(state, actor, request.job_id(),
                                   WeightOf(checked.spec, request.command(), checked.nodes.size()),
                                   reach));
  }

  if (job == nullptr) {
    ASSIGN_OR_RETURN(
        job, Create(state, actor, request.job_id(), checked, request.request_id(), reach, nullptr));
  } else {
    const v1::Job& stored = job->record->job();
    if (job->record->recovered() || !Same(job->spec(), checked.spec)) return Taken(job->id());
    if (stored.has_command()) {
      const bool repeat = job->record->run_request_id() == request.request_id() &&
                          Same(stored.command(), request.command());
      if (repeat) return job;
      return Taken(job->id());
    }
    if (stored.has_cause()) return WasCancelled(job->id());
    RETURN_IF_ERROR(CheckPlacement(state, checked, Work::kNew));
    RETURN_IF_ERROR(CheckStoreWorks(state));
    for (auto& [name, part] : job->parts) {  // A node may have rebooted since the job was created.
      *part.record.Edit(state.journal).mutable_incarnation() =
          state.nodes.at(name).record->incarnation();
    }
  }
  *job->record.Edit(state.journal).mutable_job()->mutable_command() = request.command();
  job->record.Edit(state.journal).set_run_request_id(request.request_id());
  AddHeadResources(state, *job, head_resources);
  DeferStart(state, *job);
  return job;
}

}  // namespace allstop::head
