#include "head/core/kubernetes/ladders.h"

#include <algorithm>

#include "common/base/find.h"
#include "common/model/outcome.h"
#include "common/model/resources.h"
#include "common/model/unmatched.h"
#include "head/core/jobs/life_cycle.h"
#include "head/core/jobs/off_node.h"
#include "head/core/kubernetes/pods.h"
#include "head/core/kubernetes/subject.h"

namespace allstop::head {
namespace {

constexpr int kCallsPerCluster = 8;
// The next head resumes from the version that was saved, and the history lasts only minutes.
constexpr int kMostUnsavedLooks = 6;
constexpr absl::Duration kFirstBackoff = absl::Milliseconds(100);
constexpr absl::Duration kLongestPoll = absl::Seconds(2);
// How long the look that decides between gone and STUCK is waited for.
constexpr absl::Duration kLastLook = absl::Seconds(10);
// By a later first look, a command may have made a workload and removed every trace of it.
constexpr absl::Duration kLatestFirstLook = absl::Minutes(1);

bool IsOpen(const JobState& state, const OffNodeId& id) {
  const Job* job = Find(state.jobs.open(), id.job_id);
  return job != nullptr && !job->ended() &&
         !IsGone(job->record->job().off_node_parts(id.index).outcome());
}

void SavePods(JobState& state, const Subject& subject, int index) {
  (*subject.job.record.Edit(state.journal).mutable_pods_seen())[index] = subject.pods;
}

void LookSoon(const JobState& state, KubernetesWatch& watch) {
  watch.backoff = {};
  watch.next_call = state.now();
}

// Begins the ladder once the job has a cause to end, and follows a grace that is shortened.
void FollowCause(const JobState& state, const Job& job, KubernetesWatch& watch) {
  const v1::Job& stored = job.record->job();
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

// Returns when the call began.
AwakeTime EndCall(const JobState& state, Subject& subject) {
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
int64_t GraceSeconds(const JobState& state, const KubernetesWatch& watch) {
  if (state.now() >= watch.kill_at) return 1;
  return absl::ToInt64Seconds(absl::Ceil(watch.kill_at - *watch.stop_time, absl::Seconds(1)));
}

bool NeedsDeletion(const WorkloadSnapshot& seen, int64_t grace) {
  const auto is_released = [](const WorkloadSnapshot::Object& object) {
    return object.deleted && !object.has_finalizer();
  };
  return !seen.AllObjects(is_released) ||
         std::any_of(seen.pods.begin(), seen.pods.end(), [&](const WorkloadSnapshot::Pod& pod) {
           return !pod.deletion_grace || *pod.deletion_grace > grace;
         });
}

// Warns of a name from the first look, if that finds nothing, until any look finds something.
// Returns whether the subject's part has changed.
bool UpdateUnmatched(Subject& subject, const WorkloadSnapshot& seen) {
  if (!subject.target().uid().empty()) return false;
  if (seen.object || !seen.owners.empty() || !seen.pods.empty() || !seen.taken.empty() ||
      (seen.vanished.ok() && !seen.vanished->empty())) {
    return subject.part.has_receipt() &&
           EraseUnmatchedWarnings(*subject.receipt().mutable_warnings());
  }
  // Another head may have seen what this one has learnt of late.
  if (!subject.pods.version().empty() || subject.pods.learnt_late()) return false;
  AddWarning(subject.receipt(), UnmatchedWarning(subject.part.resource()));
  return true;
}

// Shows that the ladder has begun, and ends the wait for calls that hang or get no turn.
void ShowLadder(JobState& state, const OffNodeId& id, KubernetesWatch& watch) {
  Subject subject(state, id, watch);
  const auto& checks = subject.part.receipt().checks();
  if (subject.part.outcome() == v1::Part::OUTCOME_UNSPECIFIED) {
    subject.part.set_outcome(v1::Part::PENDING);
  } else if (subject.part.outcome() == v1::Part::PENDING &&
             state.now() >= std::max(subject.stuck_at(), subject.watch.next_call) + kLastLook) {
    subject.part.set_outcome(v1::Part::STUCK);
    if (checks.empty() || checks[0].result() != v1::Check::UNKNOWN) {
      SetCheck(subject.part, v1::Check::UNKNOWN, "the API server has yet to answer");
    }
  } else {
    return;
  }
  UpdateOffNodePart(state, subject.job, id.index, subject.part);
}

}  // namespace

void KubernetesLadders::NoteFirstSnapshot(const std::string& job_id,
                                          const v1::KubernetesJob& target, WorkloadSnapshot seen) {
  Job& job = state_.jobs.at(job_id);
  LeaveOutRoots(seen, {}, [&](const std::string& uid) { return uid != target.uid(); });
  const auto& parts = job.record->job().off_node_parts();
  for (int i = 0; i < parts.size(); ++i) {
    const KubernetesWatch* watch = Find(watches_, {job_id, i});
    if (!Same(parts[i].resource().kubernetes_job(), target) || IsGone(parts[i].outcome()) ||
        job.record->pods_seen().contains(i) || (watch != nullptr && watch->pods)) {
      continue;
    }
    AccountForPods((*job.record.Edit(state_.journal).mutable_pods_seen())[i], seen,
                   /*pinned=*/true);
  }
}

void KubernetesLadders::Tick() {
  UpdateWatches();
  // Ladders get the calls first, and of each kind those that have waited longest.
  std::vector<std::tuple<bool, AwakeTime, OffNodeId>> due;
  for (auto& [id, watch] : watches_) {
    const Job& job = state_.jobs.at(id.job_id);
    FollowCause(state_, job, watch);
    if (watch.stop_time) ShowLadder(state_, id, watch);
    if (state_.now() >= watch.next_call) due.emplace_back(!watch.stop_time, watch.next_call, id);
  }
  std::sort(due.begin(), due.end());
  for (const auto& [idle, since, id] : due) LookIfDue(id, watches_.at(id));
}

void KubernetesLadders::OnLooked(const KubernetesCall& call,
                                 absl::StatusOr<WorkloadSnapshot> snapshot) {
  --calls_[call.target.cluster()];
  if (!IsOpen(state_, call.part)) return;
  const int index = call.part.index;
  Subject subject(state_, call.part, watches_.at(call.part));
  const AwakeTime asked_at = EndCall(state_, subject);
  const bool overdue = state_.now() >= subject.stuck_at();
  if (snapshot.ok() && subject.target().uid().empty() && subject.pods.version().empty()) {
    snapshot->history_lost =
        subject.pods.learnt_late() || state_.wall - subject.watch.given_at > kLatestFirstLook;
  }
  if (snapshot.ok() && UpdateUnmatched(subject, *snapshot)) {
    UpdateOffNodePart(state_, subject.job, index, subject.part);
  }
  if (snapshot.ok() && LeaveOutNamesakes(subject, *snapshot, asked_at))
    SavePods(state_, subject, index);
  if (snapshot.ok() && (AccountForPods(subject.pods, *snapshot, !subject.target().uid().empty()) ||
                        ++subject.watch.unsaved_looks >= kMostUnsavedLooks)) {
    subject.watch.unsaved_looks = 0;
    SavePods(state_, subject, index);
  }
  // A job with nodes ends with its commands. Until then, looks only keep track of the pods.
  if (!subject.watch.stop_time && !subject.job.parts.empty()) return;
  if (overdue) subject.part.set_outcome(v1::Part::STUCK);
  if (snapshot.ok()) {
    Judge(subject, call, *snapshot, asked_at);
  } else {
    NoteUnknown(subject, snapshot.status());
  }
  if (subject.job.parts.empty() && subject.receipt().exit_code() != 0) {
    const std::string why = ShowResource(subject.part.resource()) + " has failed";
    StopJob(state_, subject.job, MakeCause(v1::Cause::PART_FAILED, "", why, state_.wall), {});
  }
  if (IsGone(subject.part.outcome())) {
    subject.job.record.Edit(state_.journal).mutable_pods_seen()->erase(index);
  } else if (!Same(subject.part, subject.job.record->job().off_node_parts(index))) {
    SavePods(state_, subject, index);
  }
  UpdateOffNodePart(state_, subject.job, index, subject.part);
}

void KubernetesLadders::OnDeleted(const KubernetesCall& call, const absl::Status& status) {
  --calls_[call.target.cluster()];
  KubernetesWatch* watch = Find(watches_, call.part);
  if (watch == nullptr) return;
  watch->call_time.reset();
  watch->delete_error = MessageOf(status);
}

void KubernetesLadders::UpdateWatches() {
  std::erase_if(watches_, [&](const auto& entry) { return !IsOpen(state_, entry.first); });
  for (const auto& [id, job] : state_.jobs.open()) {
    const auto& parts = job.record->job().off_node_parts();
    for (int i = 0; i < parts.size(); ++i) {
      if (parts[i].resource().has_kubernetes_job() && !IsGone(parts[i].outcome())) {
        // Only an earlier release leaves a name without an entry, and that counts as given now.
        const bool inherited = !has_ticked_ && job.record->pods_seen().contains(i);
        const absl::Time given_at =
            inherited ? FromProto(job.record->job().create_time()) : state_.wall;
        watches_.try_emplace({id, i},
                             KubernetesWatch{.given_at = given_at, .next_call = state_.now()});
      }
    }
  }
  has_ticked_ = true;
}

void KubernetesLadders::LookIfDue(const OffNodeId& id, KubernetesWatch& watch) {
  if (watch.call_time || state_.now() < watch.next_call) return;
  const Subject subject(state_, id, watch);
  if (subject.pods.may_be_given_up() && subject.job.seen_running) {
    subject.pods.clear_may_be_given_up();
    SavePods(state_, subject, id.index);
  }
  // Until the ladder, a look would take a later job's pods for this one's.
  if (subject.pods.may_be_given_up() && !watch.stop_time) return;
  if (calls_[subject.target().cluster()] >= kCallsPerCluster) return;
  const int64_t grace = watch.stop_time ? GraceSeconds(state_, watch) : 0;
  const bool urgent = std::exchange(watch.grace_at_look, grace) != grace;
  StartCall(watch,
            {.part = id, .target = subject.target(), .known = subject.pods, .urgent = urgent});
}

void KubernetesLadders::StartCall(KubernetesWatch& watch, KubernetesCall call) {
  watch.call_time = state_.now();
  ++calls_[call.target.cluster()];
  state_.effects.kubernetes_calls.push_back(std::move(call));
}

void KubernetesLadders::Judge(Subject& subject, const KubernetesCall& call,
                              const WorkloadSnapshot& seen, AwakeTime asked_at) {
  KubernetesWatch& watch = subject.watch;
  if (IsQuiet(subject, seen)) return NoteQuiet(state_, subject, seen, asked_at);
  watch.quiet_since.reset();
  if (subject.part.outcome() == v1::Part::STUCK && !subject.deleted() && NeedsDeletion(seen, 1)) {
    // The API server has been away for the whole ladder, and the pods are still owed their grace.
    subject.part.set_outcome(watch.stop_time ? v1::Part::PENDING : v1::Part::OUTCOME_UNSPECIFIED);
    watch.stop_time.reset();
    watch.kill_at = kNever;
    FollowCause(state_, subject.job, watch);
  }
  NoteAlive(subject, seen);
  if (!watch.stop_time || !NeedsDeletion(seen, GraceSeconds(state_, watch))) return;
  NoteRung(state_, subject, seen);
  StartCall(watch, {call.part, call.target, seen, GraceSeconds(state_, watch)});
}

}  // namespace allstop::head
