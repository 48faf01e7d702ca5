#include "head/core/kubernetes/subject.h"

#include <algorithm>
#include <utility>

#include "common/base/find.h"
#include "common/base/printable.h"
#include "common/model/outcome.h"
#include "head/core/jobs/off_node.h"

namespace allstop::head {
namespace {

constexpr int kMostSurvivors = 16;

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

std::string NounFor(const Subject& subject) {
  return subject.target().type().empty() ? "the Job" : "the " + subject.target().type();
}

std::string DescribeQuiet(const Subject& subject, const WorkloadSnapshot& seen) {
  if (subject.deleted()) return "the API server lists none of its pods";
  if (seen.object && seen.object->complete) return "it has completed";
  if (seen.object && seen.object->failed) return "it has failed";
  return seen.pods.empty() ? "the API server has neither " + NounFor(subject) + " nor a pod of it"
                           : NounFor(subject) + " has been deleted, and its pods have finished";
}

}  // namespace

Subject::Subject(JobState& state, const OffNodeId& id, KubernetesWatch& its_watch)
    : job(state.jobs.at(id.job_id)),
      watch(its_watch),
      part(job.record->job().off_node_parts(id.index)),
      pods(PodsOf(job, id.index, its_watch)) {
  if (const ClusterTerms* found = Find(state.settings.clusters, target().cluster())) terms = *found;
}

bool IsQuiet(const Subject& subject, const WorkloadSnapshot& seen) {
  const bool may_stay = MayStay(subject);
  return seen.idle() && (may_stay || seen.pods.empty()) &&
         seen.AllObjects([&](const WorkloadSnapshot::Object& object) {
           return !object.has_finalizer() && (may_stay || object.deleted);
         });
}

void NoteAlive(Subject& subject, const WorkloadSnapshot& seen) {
  std::string detail = Count(seen.pods.size(), "pod");
  if (seen.object && seen.object->sort != WorkloadSnapshot::Object::Sort::kPod &&
      !(seen.object->deleted && seen.object->over())) {
    detail = absl::StrCat(NounFor(subject), seen.object->deleted ? ", which a finalizer keeps" : "",
                          ", with ", detail);
  } else if (!seen.makes_no_pods() && !seen.owners.empty()) {
    absl::StrAppend(&detail, ", and ", Count(seen.owners.size(), "object"), " that can make more");
  }
  if (!subject.watch.delete_error.empty()) {
    absl::StrAppend(&detail, "; cannot delete: ", subject.watch.delete_error);
  }
  SetCheck(subject, v1::Check::ALIVE, detail);
  if (subject.part.outcome() != v1::Part::STUCK) return;
  subject.receipt().set_survivor_count(static_cast<int>(seen.pods.size()));
  for (const WorkloadSnapshot::Pod& pod : seen.pods) {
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

void NoteQuiet(const JobState& state, Subject& subject, const WorkloadSnapshot& seen,
               AwakeTime asked_at) {
  KubernetesWatch& watch = subject.watch;
  v1::Receipt& receipt = subject.receipt();
  const std::string& doubt = subject.pods.doubt();
  if (!doubt.empty()) {
    SetCheck(subject, v1::Check::UNKNOWN,
             absl::StrCat(doubt, "; once you know better, run `allstop confirm-gone ",
                          subject.job.id(), " --reason TEXT`"));
  } else if (!seen.vanished.ok()) {
    return NoteUnknown(subject, Annotate(seen.vanished.status(), "cannot tell how its pods ended"));
  } else {
    SetCheck(subject, v1::Check::GONE, DescribeQuiet(subject, seen));
    if (watch.stop_time) subject.part.set_outcome(v1::Part::PENDING);
  }

  // The job's processes could still make a workload of the name.
  if (subject.target().uid().empty() && asked_at < watch.alone_since.value_or(kNever)) {
    return watch.quiet_since.reset();
  }
  if (!watch.quiet_since) watch.quiet_since = state.now();
  if (asked_at < *watch.quiet_since + kSettling) {
    watch.next_call = *watch.quiet_since + kSettling;
    return;
  }
  receipt.set_ended_by_itself(!subject.deleted());
  if (receipt.ended_by_itself() && seen.object && (seen.object->complete || seen.object->failed)) {
    receipt.set_exit_code(seen.object->failed ? 1 : 0);
  }
  if (doubt.empty()) {
    subject.part.set_outcome(v1::Part::VERIFIED);
    *receipt.mutable_gone_time() = ToProto(state.wall);
  } else {
    subject.part.set_outcome(v1::Part::STUCK);
    receipt.mutable_checks(0)->set_permanent(true);
  }
}

void NoteRung(const JobState& state, Subject& subject, const WorkloadSnapshot& seen) {
  v1::Receipt& receipt = subject.receipt();
  const int pods = static_cast<int>(seen.pods.size());
  if (state.now() >= subject.watch.kill_at) {
    if (!receipt.has_kill_time()) *receipt.mutable_kill_time() = ToProto(state.wall);
    receipt.set_killed_count(std::max(receipt.killed_count(), pods));
  } else {
    if (!receipt.has_signal_time()) *receipt.mutable_signal_time() = ToProto(state.wall);
    receipt.set_signalled_count(std::max(receipt.signalled_count(), pods));
  }
}

void LeaveOutRoots(WorkloadSnapshot& seen, const wire::PodsSeen& known,
                   const std::function<bool(const std::string& uid)>& is_other) {
  const auto is_below_other = [&](const auto& one) { return is_other(one.root_uid); };
  const auto is_unknown = [&](const WorkloadSnapshot::Pod& pod) {
    return !known.nodes().contains(pod.key) && is_other(pod.root_uid);
  };
  if (seen.object && is_other(seen.object->uid)) seen.object.reset();
  std::erase_if(seen.owners, is_below_other);
  std::erase_if(seen.pods, is_below_other);
  std::erase_if(seen.taken, is_unknown);
  if (!seen.vanished.ok()) return;
  std::erase_if(*seen.vanished,
                [&](const WorkloadSnapshot::Vanished& one) { return is_unknown(one.pod); });
}

bool LeaveOutNamesakes(Subject& subject, WorkloadSnapshot& seen, AwakeTime asked_at) {
  if (!subject.target().uid().empty() || !subject.watch.stop_time) return false;
  wire::PodsSeen& known = subject.pods;
  const auto is_new = [&](const std::string& uid) {
    return !uid.empty() && std::ranges::count(known.job_uids(), uid) == 0;
  };
  if (known.uids_complete()) {
    LeaveOutRoots(seen, known, is_new);
    return false;
  }
  if (known.may_be_given_up()) {
    const auto is_other = [&](const auto& one) { return is_new(one.root_uid); };
    const bool doubts = known.doubt().empty() && ((seen.object && is_new(seen.object->uid)) ||
                                                  std::ranges::any_of(seen.pods, is_other) ||
                                                  std::ranges::any_of(seen.owners, is_other));
    if (doubts) {
      known.set_doubt(
          "this head has not seen the job make what has the name now, and that may be a later "
          "job's, so it is not touched");
    }
    // Pods that have vanished or left lead to no deletion, and may well have been the job's.
    WorkloadSnapshot all = seen;
    LeaveOutRoots(seen, known, is_new);
    seen.vanished = std::move(all.vanished);
    seen.taken = std::move(all.taken);
    return doubts;
  }
  const int before = known.job_uids_size();
  if (seen.object && is_new(seen.object->uid)) known.add_job_uids(seen.object->uid);
  for (const WorkloadSnapshot::Pod& pod : seen.pods) {
    if (is_new(pod.root_uid)) known.add_job_uids(pod.root_uid);
  }
  for (const WorkloadSnapshot::Object& owner : seen.owners) {
    if (is_new(owner.root_uid)) known.add_job_uids(owner.root_uid);
  }
  // A request to make the workload may have been on its way as the last command ended.
  known.set_uids_complete(asked_at >= subject.watch.alone_since.value_or(kNever) + kSettling);
  return known.uids_complete() || known.job_uids_size() != before;
}

}  // namespace allstop::head
