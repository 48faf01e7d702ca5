#include "head/core/kubernetes/subject.h"

#include <algorithm>

#include "common/base/find.h"
#include "common/base/printable.h"
#include "common/model/outcome.h"
#include "head/core/jobs/off_node.h"

namespace allstop::head {
namespace {

constexpr int kMostSurvivors = 16;
constexpr char kUnlabelled[] = "the Job has a selector of its own, so its pods cannot be found";

wire::PodsSeen& PodsOf(const Job& job, int index, KubernetesWatch& watch) {
  if (watch.pods) return *watch.pods;
  const auto& stored = job.record->pods_seen();
  return watch.pods.emplace(stored.contains(index) ? stored.at(index) : wire::PodsSeen());
}

void SetCheck(Subject& subject, v1::Check::Result result, const std::string& detail) {
  head::SetCheck(subject.part, result, Printable(detail));
}

// What has finished by itself holds nothing, and is left for its logs unless the job is cancelled.
bool MayStay(const Subject& subject) {
  const v1::Job& job = subject.job.record->job();
  return !subject.deleted() && (!job.has_cause() || job.cause().kind() == v1::Cause::COMPLETED ||
                                job.cause().kind() == v1::Cause::PART_FAILED);
}

std::string DescribeQuiet(const Subject& subject, const JobSnapshot& seen) {
  if (subject.deleted()) return "the API server lists none of its pods";
  if (seen.job && seen.job->complete) return "it has completed";
  if (seen.job && seen.job->failed) return "it has failed";
  return seen.pods.empty() ? "the API server has neither the Job nor a pod of it"
                           : "the Job has been deleted, and its pods have finished";
}

}  // namespace

Subject::Subject(JobState& state, const OffNodeId& id, KubernetesWatch& its_watch)
    : job(state.jobs.at(id.job_id)),
      watch(its_watch),
      part(job.record->job().off_node_parts(id.index)),
      pods(PodsOf(job, id.index, its_watch)) {
  if (const ClusterTerms* found = Find(state.settings.clusters, target().cluster())) terms = *found;
}

bool IsQuiet(const Subject& subject, const JobSnapshot& seen) {
  if (seen.job && seen.job->has_finalizer) return false;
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

void NoteUnknown(Subject& subject, const absl::Status& why) {
  subject.watch.quiet_since.reset();
  SetCheck(subject, v1::Check::UNKNOWN, MessageOf(why));
}

void NoteQuiet(const JobState& state, Subject& subject, const JobSnapshot& seen,
               AwakeTime asked_at) {
  KubernetesWatch& watch = subject.watch;
  v1::Receipt& receipt = subject.receipt();
  const bool unlabelled = !subject.pods.unlabelled_uid().empty() ||
                          std::ranges::count(receipt.warnings(), kUnlabelled) > 0;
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

void NoteRung(const JobState& state, Subject& subject, const JobSnapshot& seen) {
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

}  // namespace allstop::head
