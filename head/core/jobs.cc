#include "head/core/jobs.h"

#include "absl/strings/match.h"
#include "common/base/printable.h"
#include "common/model/abridge.h"
#include "common/model/command.h"
#include "common/model/host_range.h"
#include "common/model/names.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "common/model/requests.h"
#include "head/core/attach.h"
#include "head/core/health.h"
#include "head/core/kubernetes.h"
#include "head/core/parts.h"
#include "head/core/records.h"

namespace allstop::head {
namespace {

constexpr size_t kMaxCommandBytes = 1 << 20;
// An admin has no allowance, but the orders for one job are all in memory at once.
constexpr size_t kHeaviestJob = size_t{1} << 30;
constexpr size_t kTrimmedBytesPerTick = size_t{4} << 20;
// Each is a write, and an unlimited number would delay everyone's answers.
constexpr size_t kMostUnstoredTombstones = 5 * kTombstonesPerUser;
// A cancel whose caller waits, and which is over within this time, shares a write with its result.
constexpr absl::Duration kQuickCancel = absl::Milliseconds(5);

struct CheckedSpec {
  v1::JobSpec spec;
  std::vector<std::string> nodes;
};

absl::StatusOr<CheckedSpec> CheckSpec(const v1::JobSpec& given) {
  CheckedSpec checked{.spec = given};
  v1::JobSpec& spec = checked.spec;
  ASSIGN_OR_RETURN(checked.nodes, ExpandHosts(given.nodes()));
  if (checked.nodes.empty()) return Invalid("a job needs at least one node");
  spec.DiscardUnknownFields();
  spec.clear_nodes();
  spec.clear_num_nodes();
  spec.add_nodes(FoldHosts(checked.nodes));
  RETURN_IF_ERROR(CheckLabels(spec.labels()));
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

// The set that has all of the nodes, if they can all take a job.
absl::StatusOr<NodeSet*> CheckPlacement(State& state, const CheckedSpec& job) {
  NodeSet* set = nullptr;
  std::vector<std::string> unknown;
  for (const std::string& name : job.nodes) {
    const Node* node = Find(state.nodes, name);
    NodeSet* own = node == nullptr ? nullptr : SetOf(state, *node);
    if (own == nullptr) {
      unknown.push_back(name);
    } else if (set != nullptr && own != set) {
      return Invalid("a job's nodes must be of one set, but ", name, " is in ", own->name(),
                     " and others are in ", set->name());
    } else {
      set = own;
    }
  }
  if (set == nullptr || !unknown.empty()) {
    return absl::NotFoundError(absl::StrCat("no node set has ", FormatHosts(unknown),
                                            "; `allstop nodes` lists the nodes"));
  }
  if (job.spec.on_node_lost() == v1::JobSpec::CONTINUE && FencesWholeSet(set->policy())) {
    return Refused("a job can continue without a lost node only if its set has the scope ",
                   "failed-nodes or the fallback kill-jobs, and ", set->name(), " has neither");
  }
  RETURN_IF_ERROR(CheckTakeJobs(state, *set, job.nodes));
  return set;
}

absl::Status Taken(const std::string& id) {
  return absl::AlreadyExistsError(absl::StrCat(
      "the job id ", id, " is taken, and ids are never reused; give a retry a new id"));
}

absl::Status WasCancelled(const std::string& id) {
  return WithReason(Refused("the job ", id, " has been cancelled, so it can never start"),
                    reason::kJobCancelled);
}

absl::StatusOr<Job*> Create(State& state, const std::string& actor, const std::string& id,
                            const CheckedSpec& checked, const std::string& request_id,
                            Reach reach) {
  if (FindTombstone(state, id, actor) != nullptr) return WasCancelled(id);
  ASSIGN_OR_RETURN(NodeSet * set, CheckPlacement(state, checked));
  RETURN_IF_ERROR(CheckStoreWorks(state));

  wire::JobHeader header;
  *header.mutable_spec() = checked.spec;
  header.set_owner(actor);
  *header.mutable_create_time() = ToProto(state.wall);
  Job& job = AddJob(state, *set, id, header);
  job.record.set_create_request_id(request_id);
  job.record.set_owner_only(reach == Reach::kOwnJobs);
  for (const std::string& name : checked.nodes) {
    AddPart(state, job, name, &state.nodes.at(name).record.incarnation());
  }
  Save(state, job);
  AddEvent(state, {.kind = v1::Event::JOB_CREATED,
                   .job_id = id,
                   .node_set = set->name(),
                   .nodes = checked.spec.nodes(0),
                   .actor = actor});
  return &job;
}

absl::Status CheckIds(const std::string& job_id, const std::string& request_id) {
  if (request_id.size() > 128) return Invalid("the request id is longer than 128 bytes");
  return CheckJobId(job_id);
}

absl::StatusOr<const Job*> Preview(State& state, const v1::CreateJobRequest& request,
                                   CheckedSpec& checked) {
  if (const Job* job = Find(state.jobs, request.job_id())) {
    checked.spec.set_num_nodes(job->spec().num_nodes());
    const bool repeat =
        job->record.create_request_id() == request.request_id() && Same(job->spec(), checked.spec);
    if (repeat) return job;
    return Taken(job->id());
  }
  if (state.tombstones.contains(request.job_id())) return WasCancelled(request.job_id());
  RETURN_IF_ERROR(CheckPlacement(state, checked).status());
  return nullptr;
}

// Each canceller is on record with its first few reasons, also where the job was ending anyway.
void Cancel(State& state, Job& job, const wire::Cancel& cancel) {
  if (IsFinal(job.record.job().state())) return;
  const v1::Cause& cause = cancel.cause();
  const bool news =
      job.event_counts[{v1::Event::JOB_CANCELLING, cause.actor()}] < kMostCancelEvents &&
      job.cancels.emplace(cause.actor(), cause.reason()).second;
  if (!StopJob(state, job, cause, cancel.policy()) && news) {
    AddCauseEvent(state, job, v1::Event::JOB_CANCELLING, cause);
  }
}

absl::Status CheckMayBury(State& state, const std::string& user, size_t ids) {
  if (ids > kTombstonesPerUser) {
    return Invalid("a user can cancel at most ", kTombstonesPerUser, " unknown ids in one request");
  }
  UnstoredTombstones& unstored = state.unstored_tombstones[user];
  if (state.journal.Stored(unstored.revision)) unstored.count = 0;
  if (unstored.count + ids <= kMostUnstoredTombstones) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      "this caller's earlier cancels of unknown ids are not stored yet; slow down");
}

void Bury(State& state, std::vector<std::string> ids, const wire::Cancel& cancel, Reach reach) {
  const std::string& actor = cancel.cause().actor();
  wire::Cancel kept = cancel;
  if (ids.size() > 1) kept.mutable_cause()->clear_reason();  // The event has it once.
  std::erase_if(ids, [&](const std::string& id) {
    return !SaveTombstone(state, id, kept, reach == Reach::kOwnJobs ? actor : "");
  });
  if (ids.empty()) return;
  if (reach == Reach::kOwnJobs) {
    UnstoredTombstones& unstored = state.unstored_tombstones[actor];
    unstored = {unstored.count + ids.size(), state.journal.latest()};
  }
  // One event for all, or a single request could push every other out of the log.
  const std::string others = absl::StrCat("and ", Count(ids.size() - 1, "other id"), ": ");
  AddEvent(state, {.kind = v1::Event::UNKNOWN_ID_CANCELLED,
                   .job_id = ids[0],
                   .actor = actor,
                   .detail = (ids.size() > 1 ? others : "") + cancel.cause().reason()});
}

}  // namespace

absl::Status CheckReach(const Job& job, const std::string& actor, Reach reach) {
  const std::string& owner = job.record.job().owner();
  return reach == Reach::kAnyJob || owner == actor ? absl::OkStatus() : NotYours(job.id(), owner);
}

absl::Status CheckAllowance(const State& state, const std::string& owner, const std::string& id,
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

void TrimFinishedJobs(State& state) {
  for (size_t bytes = 0; bytes < kTrimmedBytesPerTick;) {
    const std::optional<std::string> id = state.allowances.JobInExcess(state.settings.job_bytes);
    if (!id) return;
    Job& job = state.jobs.at(*id);
    v1::Job& stored = *job.record.mutable_job();
    bytes += stored.ByteSizeLong();
    stored.clear_command();
    DropBulk(*stored.mutable_spec());
    stored.set_abridged(true);
    Save(state, job);
  }
}

absl::StatusOr<const Job*> PreviewCreateJob(State& state, const v1::CreateJobRequest& request) {
  RETURN_IF_ERROR(CheckIds(request.job_id(), request.request_id()));
  ASSIGN_OR_RETURN(CheckedSpec checked, CheckSpec(request.spec()));
  return Preview(state, request, checked);
}

absl::StatusOr<const Job*> CreateJob(State& state, const std::string& actor,
                                     const v1::CreateJobRequest& request, Reach reach) {
  RETURN_IF_ERROR(CheckIds(request.job_id(), request.request_id()));
  ASSIGN_OR_RETURN(CheckedSpec checked, CheckSpec(request.spec()));
  ASSIGN_OR_RETURN(const Job* repeated, Preview(state, request, checked));
  if (repeated != nullptr) {
    if (!CheckReach(*repeated, actor, reach).ok()) return Taken(repeated->id());
    return repeated;
  }
  RETURN_IF_ERROR(CheckAllowance(state, actor, request.job_id(),
                                 WeightOf(checked.spec, {}, checked.nodes.size()), reach));
  ASSIGN_OR_RETURN(Job * job,
                   Create(state, actor, request.job_id(), checked, request.request_id(), reach));
  return HoldStart(state, *job);
}

absl::StatusOr<const Job*> RunJob(State& state, const std::string& actor,
                                  const v1::RunJobRequest& request, Reach reach) {
  RETURN_IF_ERROR(CheckIds(request.job_id(), request.request_id()));
  RETURN_IF_ERROR(CheckCommand(request.command()));
  Job* job = Find(state.jobs, request.job_id());
  if (job != nullptr && (job->parts.empty() || job->record.job().abridged() ||
                         !CheckReach(*job, actor, reach).ok())) {
    return Taken(job->id());
  }
  Repeated<v1::Resource> kubernetes_jobs;
  if (job == nullptr || !job->record.job().has_command()) {
    ASSIGN_OR_RETURN(kubernetes_jobs,
                     CheckCommandResources(state, request.job_id(), request.command()));
  }
  ASSIGN_OR_RETURN(const CheckedSpec checked,
                   CheckSpec(job == nullptr || request.has_spec() ? request.spec() : job->spec()));
  if (job == nullptr || !job->record.job().has_command()) {
    RETURN_IF_ERROR(CheckAllowance(state, actor, request.job_id(),
                                   WeightOf(checked.spec, request.command(), checked.nodes.size()),
                                   reach));
  }

  if (job == nullptr) {
    ASSIGN_OR_RETURN(job,
                     Create(state, actor, request.job_id(), checked, request.request_id(), reach));
  } else {
    const v1::Job& stored = job->record.job();
    if (job->record.adopted() || !Same(job->spec(), checked.spec)) return Taken(job->id());
    if (stored.has_command()) {
      const bool repeat = job->record.run_request_id() == request.request_id() &&
                          Same(stored.command(), request.command());
      if (repeat) return job;
      return Taken(job->id());
    }
    if (stored.has_cause()) return WasCancelled(job->id());
    RETURN_IF_ERROR(CheckPlacement(state, checked).status());
    RETURN_IF_ERROR(CheckStoreWorks(state));
    for (auto& [name, part] : job->parts) {  // A node may have rebooted since the job was created.
      *part.record.mutable_incarnation() = state.nodes.at(name).record.incarnation();
      Save(state, part);
    }
  }
  *job->record.mutable_job()->mutable_command() = request.command();
  job->record.set_run_request_id(request.request_id());
  HoldKubernetesJobs(state, *job, kubernetes_jobs);
  Save(state, *job);
  return HoldStart(state, *job);
}

absl::StatusOr<Cancelled> CancelJobs(State& state, const std::string& actor,
                                     const v1::CancelJobsRequest& request, Reach reach) {
  ASSIGN_OR_RETURN(const wire::Cancel cancel, CheckCancel(request, actor, state.wall));
  ASSIGN_OR_RETURN(std::vector<std::string> ids, CheckJobIds(request.job_ids()));
  if (ids.empty()) {
    for (const auto& [id, job] : state.jobs.at_hand()) {
      if (!IsFinal(job.record.job().state()) && CheckReach(job, actor, reach).ok() &&
          MatchesLabels(job.spec().labels(), request.label_selector())) {
        ids.push_back(id);
      }
    }
  }

  size_t unknown = 0;
  for (const std::string& id : ids) {
    const Job* job = Find(state.jobs, id);
    if (job == nullptr) ++unknown;
    if (job != nullptr) RETURN_IF_ERROR(CheckReach(*job, actor, reach));
  }
  if (reach == Reach::kOwnJobs && unknown > 0) RETURN_IF_ERROR(CheckMayBury(state, actor, unknown));

  if (FromProto(request.timeout()) > kQuickCancel) state.journal.Linger(state.now() + kQuickCancel);
  Cancelled result;
  for (const std::string& id : ids) {
    Job* job = Find(state.jobs, id);
    if (job == nullptr) {
      result.unknown_ids.push_back(id);
    } else {
      result.job_ids.push_back(id);
      if (!request.dry_run()) Cancel(state, *job, cancel);
    }
  }
  if (!request.dry_run()) Bury(state, result.unknown_ids, cancel, reach);
  if (!result.unknown_ids.empty() || !request.label_selector().empty()) {
    for (const auto& [name, node] : state.nodes) {
      if (IsUnaccounted(node)) result.unsearched_nodes.push_back(name);
    }
    // No agent need know of a Kubernetes Job.
    if (state.record.from_backup() && !state.settings.clusters.empty()) {
      result.unsearched_nodes.emplace_back("the head before its restore");
    }
  }
  return result;
}

const Job* HoldStart(State& state, Job& job) {
  job.start_revision = state.journal.latest();
  std::erase(state.held_starts, job.id());
  state.held_starts.push_back(job.id());
  return &job;
}

absl::StatusOr<const Job*> FindJob(const State& state, const std::string& id) {
  RETURN_IF_ERROR(CheckJobId(id));
  if (const Job* job = Find(state.jobs, id)) return job;
  return NoSuchJobs({id});
}

absl::Status CheckStoreWorks(const State& state) {
  if (state.journal.error().ok()) return absl::OkStatus();
  return WithReason(absl::UnavailableError(
                        absl::StrCat("the head cannot write to its store, so nothing was changed: ",
                                     state.journal.error().message())),
                    reason::kStoreFailed);
}

}  // namespace allstop::head
