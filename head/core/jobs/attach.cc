#include "head/core/jobs/attach.h"

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "common/base/find.h"
#include "common/model/host_range.h"
#include "common/model/outcome.h"
#include "common/model/policy.h"
#include "common/model/requests.h"
#include "common/model/resource_kinds.h"
#include "common/model/resources.h"
#include "head/core/jobs/life_cycle.h"
#include "head/core/jobs/off_node.h"
#include "head/core/jobs/orders.h"
#include "head/core/shared/messages.h"

namespace allstop::head {
namespace {

v1::Resource AsResource(const v1::KubernetesJob& target) {
  v1::Resource resource;
  *resource.mutable_kubernetes_job() = target;
  return resource;
}

std::string Show(const v1::KubernetesJob& target) { return ShowResource(AsResource(target)); }

absl::StatusOr<v1::KubernetesJob> WithCluster(const JobState& state, v1::KubernetesJob target) {
  for (const char* alias : {"job", "jobs", "job.batch", "jobs.batch"}) {
    if (absl::EqualsIgnoreCase(target.type(), alias)) target.clear_type();
  }
  const auto& clusters = state.settings.clusters;
  if (clusters.empty()) return Refused("the head's config file has no [kubernetes.NAME]");
  if (target.cluster().empty() && clusters.size() == 1) target.set_cluster(clusters.begin()->first);
  const ClusterTerms* terms = Find(clusters, target.cluster());
  if (terms == nullptr) {
    const auto name = [](std::string* out, const auto& entry) { *out += entry.first; };
    return Invalid(Show(target), " has to name one of the head's clusters: ",
                   absl::StrJoin(clusters, ", ", name));
  }
  if (!terms->Allows(target.namespace_())) {
    return Refused("the head's config file limits the cluster ", target.cluster(),
                   " to the namespaces ", absl::StrJoin(terms->namespaces, ", "));
  }
  return target;
}

// A job that holds a bare name deletes whatever has it, so it cannot share that name. Only the
// cluster knows which spellings mean one type, so types are not compared.
absl::Status CheckNameIsFree(const JobState& state, const std::string& job_id,
                             const v1::KubernetesJob& target) {
  for (const auto& [id, job] : state.jobs.open()) {
    for (const v1::OffNodePart& part : job.record->job().off_node_parts()) {
      if (id == job_id || !IsDrivenByHead(part.resource()) || IsGone(part.outcome())) continue;
      const v1::KubernetesJob& known = part.resource().kubernetes_job();
      if ((known.uid().empty() || target.uid().empty()) && known.name() == target.name() &&
          known.namespace_() == target.namespace_() && known.cluster() == target.cluster()) {
        return Refused("the unfinished job ", id, " holds ", Show(known),
                       "; cancel that first, or use another name");
      }
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::JobSpec> SpecWithoutNodes(const v1::AttachResourcesRequest& request) {
  RETURN_IF_ERROR(CheckLabels(request.labels()));
  ASSIGN_OR_RETURN(const v1::StopPolicy policy, CheckStopPolicy(request.stop_policy()));
  v1::JobSpec spec;
  *spec.mutable_labels() = request.labels();
  *spec.mutable_stop_policy() = Override(DefaultStopPolicy(), policy);
  spec.set_on_node_lost(v1::JobSpec::CANCEL);
  return spec;
}

// Null for a job that has yet to be made.
absl::StatusOr<const Job*> FindOpenJob(const JobState& state,
                                       const v1::AttachResourcesRequest& request) {
  const absl::StatusOr<const Job*> job = FindJob(state, request.job_id());
  if (absl::IsNotFound(job.status()) && request.create()) {
    if (state.tombstones.For(request.job_id()) == nullptr) return nullptr;
    return WithReason(
        Refused("the job ", request.job_id(), " has been cancelled, and ids are never reused"),
        reason::kJobCancelled);
  }
  if (!job.ok() || !IsFinal((*job)->record->job().state())) return job;
  return Refused("the job ", request.job_id(), " has ended, so it takes no more resources");
}

absl::StatusOr<std::vector<std::string>> ChooseParts(const Job& job,
                                                     const Repeated<std::string>& ranges) {
  ASSIGN_OR_RETURN(std::vector<std::string> nodes, ExpandHosts(ranges));
  for (const std::string& name : nodes) {
    const Part* part = Find(job.parts, name);
    if (part == nullptr) return Invalid("the job ", job.id(), " has no part on ", name);
    if (IsGone(part->status().outcome())) return Refused("the part on ", name, " is gone");
  }
  for (const auto& [name, part] : job.parts) {
    const bool own = part.record->generation() == 0;
    if (ranges.empty() && own && !IsGone(part.status().outcome())) nodes.push_back(name);
  }
  if (nodes.empty()) return Refused("the job ", job.id(), " has no part left on any node");
  if (!job.record->job().has_command() && !job.record->recovered()) {
    return Refused("the job ", job.id(), " has not started; give the resources with its command");
  }
  if (ranges.empty() && AwaitsNodes(job.spec(), job.parts.size()) &&
      !job.record->job().has_cause()) {
    return Refused("only ", job.parts.size(), " of the ", job.spec().num_nodes(),
                   " nodes of the job ", job.id(),
                   " have started it; wait for the others, or name the nodes");
  }
  return nodes;
}

// What the name can stand for. Finished pods that an earlier workload has left do not confuse it.
std::set<std::string> UidsIn(const WorkloadSnapshot& seen) {
  std::set<std::string> live;
  std::set<std::string> finished;
  if (seen.object) live.insert(seen.object->uid);
  for (const WorkloadSnapshot::Pod& pod : seen.pods)
    (pod.finished() ? finished : live).insert(pod.root_uid);
  return live.empty() ? finished : live;
}

}  // namespace

absl::StatusOr<Repeated<v1::Resource>> CheckCommandResources(const JobState& state,
                                                             const std::string& job_id,
                                                             const v1::Command& command) {
  RETURN_IF_ERROR(CheckResources(command.resources()));
  Repeated<v1::Resource> attached;
  for (const v1::Resource& resource : command.resources()) {
    if (!IsDrivenByHead(resource)) continue;
    v1::KubernetesJob& target = *attached.Add()->mutable_kubernetes_job();
    ASSIGN_OR_RETURN(target, WithCluster(state, resource.kubernetes_job()));
    RETURN_IF_ERROR(CheckNameIsFree(state, job_id, target));
  }
  return attached;
}

absl::StatusOr<AttachPlan> PlanAttach(const JobState& state,
                                      const v1::AttachResourcesRequest& request) {
  if (request.resources().empty()) return Invalid("give at least one resource");
  RETURN_IF_ERROR(CheckResources(request.resources()));
  ASSIGN_OR_RETURN(const v1::JobSpec spec, SpecWithoutNodes(request));
  if (!request.create() && (!spec.labels().empty() || request.stop_policy().ByteSizeLong() > 0)) {
    return Invalid("labels and a stop policy are only for a job that is created");
  }
  ASSIGN_OR_RETURN(const Job* job, FindOpenJob(state, request));

  AttachPlan plan;
  for (const v1::Resource& resource : request.resources()) {
    if (IsDrivenByHead(resource)) {
      ASSIGN_OR_RETURN(plan.kubernetes_jobs.emplace_back(),
                       WithCluster(state, resource.kubernetes_job()));
    } else if (job == nullptr || job->parts.empty()) {
      return Invalid(ShowResource(resource), " needs a node, and a job without nodes takes only ",
                     "Kubernetes workloads");
    } else {
      *plan.for_parts.Add() = resource;
    }
  }
  if (!plan.for_parts.empty()) {
    ASSIGN_OR_RETURN(plan.nodes, ChooseParts(*job, request.nodes()));
  } else if (!request.nodes().empty()) {
    return Invalid("a Kubernetes workload belongs to no node, so give none");
  }
  return plan;
}

absl::StatusOr<v1::KubernetesJob> Pin(const JobState& state, const std::string& job_id,
                                      v1::KubernetesJob target, const WorkloadSnapshot& seen) {
  std::set<std::string> uids = UidsIn(seen);
  // What the job holds already is no candidate, and is what a repeat means.
  std::optional<v1::KubernetesJob> attached;
  if (const Job* job = state.jobs.Find(job_id)) {
    for (const v1::OffNodePart& part : job->record->job().off_node_parts()) {
      const v1::KubernetesJob& known = part.resource().kubernetes_job();
      if (Show(known) != Show(target) || (!target.uid().empty() && !Same(known, target))) continue;
      uids.erase(known.uid());
      attached = known;
    }
  }
  if (uids.empty() && attached) return *attached;
  if (uids.empty()) {
    return Refused(Show(target), " matches nothing: the namespace ", target.namespace_(),
                   " has no such object, and no pod that one has left");
  }
  if (uids.size() > 1) {
    return Refused("several objects named ", target.name(),
                   " are there or have left pods; choose with ", Show(target), "@UID, from ",
                   absl::StrJoin(uids, ", "));
  }
  target.set_uid(*uids.begin());
  return target;
}

absl::Status AttachPinned(JobState& state, const std::string& actor,
                          const v1::AttachResourcesRequest& request,
                          const std::vector<PinnedJob>& pinned) {
  ASSIGN_OR_RETURN(const Job* known, FindOpenJob(state, request));
  if (pinned.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const v1::JobSpec spec, SpecWithoutNodes(request));
  int count = known == nullptr ? 0 : HeaderOf(*known).head_resources_size();
  Repeated<v1::Resource> resources;
  for (const auto& [target, seen] : pinned) {
    RETURN_IF_ERROR(CheckNameIsFree(state, request.job_id(), target));
    *resources.Add() = AsResource(target);
    if (++count > kMostResources) {
      return Refused("a job takes at most ", kMostResources, " Kubernetes workloads");
    }
  }
  RETURN_IF_ERROR(CheckStoreWorks(state));

  if (known == nullptr) {
    wire::JobHeader header;
    *header.mutable_spec() = spec;
    header.set_owner(actor);
    *header.mutable_create_time() = ToProto(state.wall);
    AddJobEvent(state, AddJob(state, nullptr, request.job_id(), header),
                {.kind = v1::Event::JOB_CREATED, .actor = actor});
  }
  Job& job = state.jobs.at(request.job_id());
  NoteAttached(state, job, actor, AddHeadResources(state, job, resources), {});
  SendHeaders(state, job);
  if (const NodeSet* set = Find(state.sets, job.record->job().node_set())) {
    NoteJobsBeyondAgents(state);
    SendRenewals(state, *set);
  }
  return absl::OkStatus();
}

void NoteAttached(JobState& state, Job& job, const std::string& actor,
                  const Repeated<v1::Resource>& resources, const std::vector<std::string>& nodes) {
  if (resources.empty()) return;
  const auto name = [](std::string* out, const v1::Resource& one) { *out += ShowResource(one); };
  AddJobEvent(state, job,
              {.kind = v1::Event::RESOURCES_ATTACHED,
               .nodes = nodes.empty() ? "" : FormatHosts(nodes),
               .actor = actor,
               .detail = absl::StrJoin(resources, ", ", name)});
}

}  // namespace allstop::head
