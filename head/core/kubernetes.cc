#include "head/core/kubernetes.h"

#include "common/base/printable.h"
#include "common/model/outcome.h"
#include "common/model/resources.h"
#include "head/core/kubernetes_pods.h"
#include "head/core/off_node.h"
#include "head/core/parts.h"
#include "head/core/records.h"

namespace allstop::head {
namespace {

constexpr int kCallsPerCluster = 8;
constexpr int kMostSurvivors = 16;
// The next head resumes from the version that was saved, and the history lasts only minutes.
constexpr int kMostUnsavedLooks = 6;
constexpr absl::Duration kFirstBackoff = absl::Milliseconds(100);
constexpr absl::Duration kLongestPoll = absl::Seconds(2);
// The controller works from a cache, so it can make a pod just after its Job was deleted.
constexpr absl::Duration kSettling = absl::Milliseconds(500);
// How long the look that decides between gone and STUCK is waited for.
constexpr absl::Duration kLastLook = absl::Seconds(10);

constexpr char kUnlabelled[] = "the Job has a selector of its own, so its pods cannot be found";

// One Kubernetes Job, and a copy of its part to change.
struct Subject {
  Subject(State& state, const OffNodeId& id)
      : job(state.jobs.at(id.job_id)),
        watch(state.kubernetes.at(id)),
        part(job.record.job().off_node_parts(id.index)),
        pods((*job.record.mutable_pods_seen())[id.index]),
        terms(TermsOf(state, target().cluster())) {}

  static ClusterTerms TermsOf(const State& state, const std::string& cluster) {
    const ClusterTerms* found = Find(state.settings.clusters, cluster);
    return found == nullptr ? ClusterTerms() : *found;
  }

  const v1::KubernetesJob& target() const { return part.resource().kubernetes_job(); }
  v1::Receipt& receipt() { return *part.mutable_receipt(); }
  AwakeTime stuck_at() const { return watch.kill_at + terms.kill_timeout; }
  bool deleted() const {
    return part.receipt().has_signal_time() || part.receipt().has_kill_time();
  }

  bool Warned(const std::string& warning) const {
    const auto& all = part.receipt().warnings();
    return std::find(all.begin(), all.end(), warning) != all.end();
  }

  Job& job;
  KubernetesWatch& watch;
  v1::OffNodePart part;
  wire::PodsSeen& pods;
  ClusterTerms terms;
};

void SetCheck(Subject& subject, v1::Check::Result result, const std::string& detail) {
  head::SetCheck(subject.part, result, Printable(detail));
}

void LookSoon(const State& state, KubernetesWatch& watch) {
  watch.backoff = {};
  watch.next_call = state.now();
}

// Begins the ladder once the job has a cause to end, and follows a grace that is shortened.
void FollowCause(const State& state, const Job& job, KubernetesWatch& watch) {
  const v1::Job& stored = job.record.job();
  if (!stored.has_cause()) return;
  if (!watch.stop_time) watch.stop_time = state.now();
  const v1::StopPolicy& policy =
      stored.has_cancel_policy() ? stored.cancel_policy() : stored.spec().stop_policy();
  if (const AwakeTime kill_at = state.now() + FromProto(policy.grace()); kill_at < watch.kill_at) {
    watch.kill_at = kill_at;
    LookSoon(state, watch);
  }
  if (job.open_parts == 0 && !watch.alone_since) {
    watch.alone_since = state.now();
    LookSoon(state, watch);
  }
}

void StartCall(State& state, KubernetesWatch& watch, KubernetesCall call) {
  watch.call_time = state.now();
  ++state.kubernetes_calls[call.target.cluster()];
  state.effects.kubernetes_calls.push_back(std::move(call));
}

// Returns when the call began.
AwakeTime EndCall(const State& state, Subject& subject) {
  KubernetesWatch& watch = subject.watch;
  const bool awaited = subject.part.outcome() == v1::Part::PENDING;
  const absl::Duration longest =
      std::min(subject.terms.interval, awaited ? kLongestPoll : absl::InfiniteDuration());
  watch.backoff =
      watch.stop_time ? std::min(std::max(2 * watch.backoff, kFirstBackoff), longest) : longest;
  watch.next_call = state.now() + watch.backoff;
  const AwakeTime began = *std::exchange(watch.call_time, std::nullopt);
  for (const AwakeTime rung : {watch.kill_at, subject.stuck_at()}) {
    if (rung > began) watch.next_call = std::min(watch.next_call, rung);
  }
  return began;
}

// Kubernetes counts a pod's grace from its first deletion, and a later one can only shorten it.
int64_t GraceSeconds(const State& state, const KubernetesWatch& watch) {
  if (state.now() >= watch.kill_at) return 1;
  return absl::ToInt64Seconds(absl::Ceil(watch.kill_at - *watch.stop_time, absl::Seconds(1)));
}

bool NeedsDeletion(const JobSnapshot& seen, int64_t grace) {
  return (seen.job && (!seen.job->deleted || seen.job->held)) ||
         std::any_of(seen.pods.begin(), seen.pods.end(), [&](const JobSnapshot::Pod& pod) {
           return !pod.deletion_grace || *pod.deletion_grace > grace;
         });
}

// What has finished by itself holds nothing, and is left for its logs unless the job is cancelled.
bool MayStay(const Subject& subject) {
  const v1::Job& job = subject.job.record.job();
  return !subject.deleted() && (!job.has_cause() || job.cause().kind() == v1::Cause::COMPLETED ||
                                job.cause().kind() == v1::Cause::PART_FAILED);
}

bool IsQuiet(const Subject& subject, const JobSnapshot& seen) {
  if (seen.job && seen.job->held) return false;
  return MayStay(subject) ? seen.idle() : seen.pods.empty() && (!seen.job || seen.job->deleted);
}

void NoteAlive(Subject& subject, const JobSnapshot& seen) {
  std::string detail = Count(seen.pods.size(), "pod");
  if (seen.job && !seen.job->deleted) detail = "the Job, with " + detail;
  if (!subject.watch.delete_error.empty()) {
    absl::StrAppend(&detail, "; cannot delete: ", subject.watch.delete_error);
  }
  SetCheck(subject, v1::Check::ALIVE, detail);
  if (subject.part.outcome() != v1::Part::STUCK) return;
  subject.receipt().set_survivor_count(static_cast<int>(seen.pods.size()));
  for (const JobSnapshot::Pod& pod : seen.pods) {
    if (subject.receipt().survivors_size() == kMostSurvivors) break;
    v1::Process& survivor = *subject.receipt().add_survivors();
    survivor.set_name(pod.name);
    survivor.set_state(pod.deletion_grace && !pod.finished() ? "Terminating" : pod.phase);
    survivor.set_resource(absl::StrCat("pod ", subject.target().namespace_(), "/", pod.name,
                                       pod.node.empty() ? "" : " on ", pod.node));
  }
}

std::string DescribeQuiet(const Subject& subject, const JobSnapshot& seen) {
  if (subject.deleted()) return "the API server lists none of its pods";
  if (seen.job && seen.job->complete) return "it has completed";
  if (seen.job && seen.job->failed) return "it has failed";
  return seen.pods.empty() ? "the API server has neither the Job nor a pod of it"
                           : "the Job has been deleted, and its pods have finished";
}

void NoteUnknown(Subject& subject, const absl::Status& why) {
  subject.watch.quiet_since.reset();
  SetCheck(subject, v1::Check::UNKNOWN, MessageOf(why));
}

void NoteQuiet(State& state, Subject& subject, const JobSnapshot& seen, AwakeTime asked_at) {
  KubernetesWatch& watch = subject.watch;
  v1::Receipt& receipt = subject.receipt();
  const bool unlabelled = !subject.pods.unlabelled_uid().empty() || subject.Warned(kUnlabelled);
  const std::string doubt = unlabelled ? kUnlabelled : subject.pods.doubt();
  if (!doubt.empty()) {
    SetCheck(subject, v1::Check::UNKNOWN,
             absl::StrCat(doubt, "; once you know better, run `allstop confirm-gone ",
                          subject.job.id(), "`"));
  } else if (!seen.vanished.ok()) {
    return NoteUnknown(subject, Annotate(seen.vanished.status(), "cannot tell how its pods ended"));
  } else {
    SetCheck(subject, v1::Check::GONE, DescribeQuiet(subject, seen));
    if (watch.stop_time) subject.part.set_outcome(v1::Part::PENDING);
  }

  // The job's processes could still make a Job of the name.
  if (subject.target().uid().empty() && asked_at < watch.alone_since.value_or(kNever)) {
    return watch.quiet_since.reset();
  }
  if (!watch.quiet_since) watch.quiet_since = state.now();
  if (asked_at < *watch.quiet_since + kSettling) {
    watch.next_call = *watch.quiet_since + kSettling;
    return;
  }
  receipt.set_ended_by_itself(!subject.deleted());
  if (receipt.ended_by_itself() && seen.job && (seen.job->complete || seen.job->failed)) {
    receipt.set_exit_code(seen.job->failed ? 1 : 0);
  }
  if (doubt.empty()) {
    subject.part.set_outcome(v1::Part::VERIFIED);
    *receipt.mutable_gone_time() = ToProto(state.wall);
  } else {
    subject.part.set_outcome(v1::Part::STUCK);
    receipt.mutable_checks(0)->set_permanent(true);
  }
}

// The rung is on record before the deletion's result is, which a crash may lose.
void NoteRung(const State& state, Subject& subject, const JobSnapshot& seen) {
  v1::Receipt& receipt = subject.receipt();
  const int pods = static_cast<int>(seen.pods.size());
  if (state.now() >= subject.watch.kill_at) {
    if (!receipt.has_kill_time()) *receipt.mutable_kill_time() = ToProto(state.wall);
    receipt.set_killed_count(std::max(receipt.killed_count(), pods));
  } else {
    if (!receipt.has_signal_time()) *receipt.mutable_signal_time() = ToProto(state.wall);
    receipt.set_signalled_count(std::max(receipt.signalled_count(), pods));
  }
  if (seen.job && !seen.job->labelled) AddWarning(receipt, kUnlabelled);
}

void Judge(State& state, Subject& subject, const KubernetesCall& call, const JobSnapshot& seen,
           AwakeTime asked_at) {
  KubernetesWatch& watch = subject.watch;
  if (IsQuiet(subject, seen)) return NoteQuiet(state, subject, seen, asked_at);
  watch.quiet_since.reset();
  if (subject.part.outcome() == v1::Part::STUCK && !subject.deleted() && NeedsDeletion(seen, 1)) {
    // The API server has been away for the whole ladder, and the pods are still owed their grace.
    subject.part.set_outcome(watch.stop_time ? v1::Part::PENDING : v1::Part::OUTCOME_UNSPECIFIED);
    watch.stop_time.reset();
    watch.kill_at = kNever;
    FollowCause(state, subject.job, watch);
  }
  NoteAlive(subject, seen);
  if (!watch.stop_time || !NeedsDeletion(seen, GraceSeconds(state, watch))) return;
  NoteRung(state, subject, seen);
  StartCall(state, watch, {call.part, call.target, seen, GraceSeconds(state, watch)});
}

// A name stands for whatever has it for as long as the job's commands can make a Job. One that
// comes later is a retry's, and is taken out of `seen`. Returns whether the record has changed.
bool LeaveOutNamesakes(Subject& subject, JobSnapshot& seen, AwakeTime asked_at) {
  if (!subject.target().uid().empty() || !subject.watch.stop_time) return false;
  wire::PodsSeen& known = subject.pods;
  const auto is_new = [&](const std::string& uid) {
    return !uid.empty() && std::ranges::count(known.job_uids(), uid) == 0;
  };
  if (known.uids_complete()) {
    if (seen.job && is_new(seen.job->uid)) seen.job.reset();
    std::erase_if(seen.pods, [&](const JobSnapshot::Pod& pod) { return is_new(pod.job_uid); });
    if (seen.vanished.ok()) {
      std::erase_if(*seen.vanished, [&](const JobSnapshot::Vanished& one) {
        return !known.nodes().contains(one.pod.name) && is_new(one.pod.job_uid);
      });
    }
    return false;
  }
  const int before = known.job_uids_size();
  if (seen.job && is_new(seen.job->uid)) known.add_job_uids(seen.job->uid);
  for (const JobSnapshot::Pod& pod : seen.pods) {
    if (is_new(pod.job_uid)) known.add_job_uids(pod.job_uid);
  }
  // A request to make the Job may have been on its way as the last command ended.
  known.set_uids_complete(asked_at >= subject.watch.alone_since.value_or(kNever) + kSettling);
  return known.uids_complete() || known.job_uids_size() != before;
}

// Shows that the ladder has begun, and ends the wait for calls that hang or get no turn.
void ShowLadder(State& state, const OffNodeId& id) {
  Subject subject(state, id);
  const auto& checks = subject.part.receipt().checks();
  if (subject.part.outcome() == v1::Part::OUTCOME_UNSPECIFIED) {
    subject.part.set_outcome(v1::Part::PENDING);
  } else if (subject.part.outcome() == v1::Part::PENDING &&
             state.now() >= std::max(subject.stuck_at(), subject.watch.next_call) + kLastLook) {
    subject.part.set_outcome(v1::Part::STUCK);
    if (checks.empty() || checks[0].result() != v1::Check::UNKNOWN) {
      SetCheck(subject, v1::Check::UNKNOWN, "the API server has yet to answer");
    }
  } else {
    return;
  }
  UpdateOffNodePart(state, subject.job, id.index, subject.part);
}

void LookIfDue(State& state, const OffNodeId& id, KubernetesWatch& watch) {
  if (watch.call_time || state.now() < watch.next_call) return;
  const Subject subject(state, id);
  if (state.kubernetes_calls[subject.target().cluster()] >= kCallsPerCluster) return;
  const int64_t grace = watch.stop_time ? GraceSeconds(state, watch) : 0;
  const bool urgent = std::exchange(watch.grace_at_look, grace) != grace;
  StartCall(state, watch,
            {.part = id, .target = subject.target(), .known = subject.pods, .urgent = urgent});
}

}  // namespace

bool HoldKubernetesJob(State& state, Job& job, const v1::KubernetesJob& target) {
  v1::Job& stored = *job.record.mutable_job();
  for (const v1::OffNodePart& part : stored.off_node_parts()) {
    if (Same(part.resource().kubernetes_job(), target)) return false;
  }
  state.kubernetes[{job.id(), stored.off_node_parts_size()}].next_call = state.now();
  *stored.add_off_node_parts()->mutable_resource()->mutable_kubernetes_job() = target;
  Save(state, job);
  return true;
}

void HoldKubernetesJobs(State& state, Job& job, const Repeated<v1::Resource>& resources) {
  if (IsFinal(job.record.job().state())) return;
  for (const v1::Resource& resource : resources) {
    if (!resource.has_kubernetes_job() || !CheckResource(resource).ok()) continue;
    const v1::KubernetesJob& target = resource.kubernetes_job();
    if (Subject::TermsOf(state, target.cluster()).Allows(target.namespace_())) {
      HoldKubernetesJob(state, job, target);
    }
  }
}

void NoteFirstSighting(State& state, const std::string& job_id, const v1::KubernetesJob& target,
                       JobSnapshot seen) {
  Job& job = state.jobs.at(job_id);
  if (seen.job && seen.job->uid != target.uid()) seen.job.reset();
  std::erase_if(seen.pods,
                [&](const JobSnapshot::Pod& pod) { return pod.job_uid != target.uid(); });
  const auto& parts = job.record.job().off_node_parts();
  for (int i = 0; i < parts.size(); ++i) {
    if (!Same(parts[i].resource().kubernetes_job(), target) || IsGone(parts[i].outcome()) ||
        job.record.pods_seen().contains(i)) {
      continue;
    }
    AccountForPods((*job.record.mutable_pods_seen())[i], seen, /*overdue=*/false);
    Save(state, job);
  }
}

void ResumeKubernetesJobs(State& state, const Job& job) {
  const auto& parts = job.record.job().off_node_parts();
  for (int i = 0; i < parts.size(); ++i) {
    if (parts[i].resource().has_kubernetes_job() && !IsGone(parts[i].outcome())) {
      state.kubernetes[{job.id(), i}].next_call = state.now();
    }
  }
}

void WatchKubernetes(State& state) {
  // Ladders get the calls first, and of each kind those that have waited longest.
  std::vector<std::tuple<bool, AwakeTime, OffNodeId>> due;
  for (auto& [id, watch] : state.kubernetes) {
    const Job& job = state.jobs.at(id.job_id);
    FollowCause(state, job, watch);
    if (watch.stop_time) ShowLadder(state, id);
    if (state.now() >= watch.next_call) due.emplace_back(!watch.stop_time, watch.next_call, id);
  }
  std::sort(due.begin(), due.end());
  for (const auto& [idle, since, id] : due) LookIfDue(state, id, state.kubernetes.at(id));
}

void OnLooked(State& state, const KubernetesCall& call, absl::StatusOr<JobSnapshot> snapshot) {
  --state.kubernetes_calls[call.target.cluster()];
  if (!state.kubernetes.contains(call.part)) return;
  Subject subject(state, call.part);
  const AwakeTime asked_at = EndCall(state, subject);
  const bool overdue = state.now() >= subject.stuck_at();
  if (snapshot.ok() && LeaveOutNamesakes(subject, *snapshot, asked_at)) Save(state, subject.job);
  if (snapshot.ok() && (AccountForPods(subject.pods, *snapshot, overdue && subject.deleted()) ||
                        ++subject.watch.unsaved_looks >= kMostUnsavedLooks)) {
    subject.watch.unsaved_looks = 0;
    Save(state, subject.job);
  }
  // A job with nodes ends with its commands. Until then, looks only keep track of the pods.
  if (!subject.watch.stop_time && !subject.job.parts.empty()) return;
  if (overdue) subject.part.set_outcome(v1::Part::STUCK);
  if (snapshot.ok()) {
    Judge(state, subject, call, *snapshot, asked_at);
  } else {
    NoteUnknown(subject, snapshot.status());
  }
  if (subject.job.parts.empty() && subject.receipt().exit_code() != 0) {
    const std::string why = ShowResource(subject.part.resource()) + " has failed";
    StopJob(state, subject.job, MakeCause(v1::Cause::PART_FAILED, "", why, state.wall), {});
  }
  if (IsGone(subject.part.outcome()))
    subject.job.record.mutable_pods_seen()->erase(call.part.index);
  UpdateOffNodePart(state, subject.job, call.part.index, subject.part);
}

void OnDeleted(State& state, const KubernetesCall& call, const absl::Status& status) {
  --state.kubernetes_calls[call.target.cluster()];
  KubernetesWatch* watch = Find(state.kubernetes, call.part);
  if (watch == nullptr) return;
  watch->call_time.reset();
  watch->delete_error = MessageOf(status);
}

v1::Cause CauseWithoutNodes(const State& state, const Job& job) {
  for (const v1::OffNodePart& part : job.record.job().off_node_parts()) {
    if (Completed(part.receipt())) continue;
    return MakeCause(v1::Cause::REQUESTED, "",
                     ShowResource(part.resource()) + " was deleted, but not by Allstop",
                     state.wall);
  }
  return MakeCause(v1::Cause::COMPLETED, "", "its Kubernetes Jobs have completed", state.wall);
}

}  // namespace allstop::head
