#include "head/core/kubernetes/pods.h"

#include <algorithm>
#include <map>
#include <set>

#include "common/base/find.h"

namespace allstop::head {
namespace {

using Node = WorkloadSnapshot::Vanished::Node;

// These return why the pod may still run, or nothing.

std::string DoubtAboutFinished(const WorkloadSnapshot::Pod& pod) {
  if (pod.collected) return "was given up after its node had been removed";
  return pod.has_running ? "was called finished, but not by its kubelet" : "";
}

std::string DoubtAboutVanished(const WorkloadSnapshot::Vanished& vanished) {
  const WorkloadSnapshot::Pod& pod = vanished.pod;
  if (!vanished.in_history) return "vanished unseen, before the API server's history begins";
  if (pod.kubelet_saw_end() || pod.node.empty()) return "";
  if (vanished.node == Node::kNotReady) return "vanished while its node was not ready";
  // What is left of these never had a container, such as a pod that its kubelet turned down.
  if (pod.finished()) return DoubtAboutFinished(pod);
  if (vanished.node != Node::kReady) return "vanished, and its node has been removed";
  // A kubelet before Kubernetes 1.27 reports the containers' end, but leaves the phase as it was.
  return pod.has_ended && !pod.has_running ? "" : "was deleted by force";
}

void NoteDoubt(wire::PodsSeen& known, const std::string& doubt) {
  if (known.doubt().empty()) known.set_doubt(doubt);
}

void NoteDoubt(wire::PodsSeen& known, const WorkloadSnapshot::Pod& pod, const std::string& doubt) {
  if (doubt.empty()) return;
  NoteDoubt(known, absl::StrCat("the pod ", pod.name, pod.node.empty() ? "" : " on ", pod.node, " ",
                                doubt, ", so it may still run"));
}

// How many more pods the workload's Jobs count as failed than the look has found. A pod that
// vanishes while it runs is counted as failed, from the moment that its deletion begins.
int64_t MissingFailures(const WorkloadSnapshot& seen, bool with_vanished) {
  std::map<std::string, std::set<std::string>> found;
  for (const WorkloadSnapshot::Pod& pod : seen.pods) {
    if (pod.phase == "Failed" || (pod.deletion_grace && !pod.finished())) {
      found[pod.owner_uid].insert(pod.uid);
    }
  }
  if (with_vanished && seen.vanished.ok()) {
    for (const WorkloadSnapshot::Vanished& one : *seen.vanished) {
      if (one.pod.phase != "Succeeded") found[one.pod.owner_uid].insert(one.pod.uid);
    }
  }
  const auto missing_from = [&](const WorkloadSnapshot::Object& job) {
    return std::max<int64_t>(job.failed_pods - std::ssize(found[job.uid]), 0);
  };
  int64_t missing = seen.object ? missing_from(*seen.object) : 0;
  for (const WorkloadSnapshot::Object& owner : seen.owners) missing += missing_from(owner);
  return missing;
}

// A controller notes in its object that pods come and go, but only a Job says how they ended.
bool MayHaveHadUnseenPods(const wire::PodsSeen& known, const WorkloadSnapshot& seen, bool pinned) {
  if (known.closed()) return false;
  if (!seen.object || (!pinned && seen.object->uid != known.object_uid())) return true;
  // The object of a Job or a pod does not change with the pods of what it owns.
  return seen.object->sort == WorkloadSnapshot::Object::Sort::kOther
             ? seen.object->version != known.object_version()
             : !seen.family.owner_kinds().empty() || seen.family.pods_are_owners();
}

// Doubts the pods that came and went at a time that neither a look nor the history covers.
void NoteUnseenPods(wire::PodsSeen& known, const WorkloadSnapshot& seen, bool pinned) {
  const bool first = known.version().empty();
  if (!first && !seen.history_lost) return;
  // What has finished before a command has had time to make its workload is an earlier namesake.
  const bool earlier = first && !pinned && seen.makes_no_pods();
  if (!earlier && MissingFailures(seen, /*with_vanished=*/true) > known.unlisted_failures()) {
    NoteDoubt(known,
              absl::StrCat("a pod failed and vanished ",
                           first ? "before the head first looked" : "while the head was away",
                           ", so it may still run"));
  }
  if (!seen.vanished.ok()) return;
  // A uid shows that the workload has existed, as when a head learns of it from an agent.
  const bool traceless = pinned && !seen.object && seen.pods.empty() && seen.vanished->empty();
  // Earlier releases stored neither a family nor the object, so this look has nothing to compare.
  const bool comparable = seen.history_lost && (first || known.has_family());
  if (comparable ? MayHaveHadUnseenPods(known, seen, pinned) : traceless) {
    NoteDoubt(known,
              "it may have had pods while the head was away, and the API server's history no "
              "longer shows how they ended");
  }
}

// KubeRay only asks Ray to stop such a job, and Ray calls a job ended while its processes live.
void NoteSharedCluster(wire::PodsSeen& known, const WorkloadSnapshot& seen) {
  std::vector<WorkloadSnapshot::Object> jobs = seen.owners;
  if (seen.object) jobs.push_back(*seen.object);
  std::erase_if(jobs, [](const auto& job) { return !job.on_shared_cluster; });
  const bool runs = !std::ranges::all_of(jobs, &WorkloadSnapshot::Object::over);
  const bool deleted =
      jobs.empty() || std::ranges::any_of(jobs, &WorkloadSnapshot::Object::deleted);
  if (deleted && (runs || known.on_shared_cluster())) {
    NoteDoubt(known, "its Ray job was cut short on a shared cluster, so it may still run");
  }
  known.set_on_shared_cluster(runs);
}

// The next look's history begins here.
void NoteVersions(wire::PodsSeen& known, const WorkloadSnapshot& seen) {
  known.set_version(seen.version);
  known.set_object_uid(seen.object ? seen.object->uid : "");
  known.set_object_version(seen.object ? seen.object->version : "");
}

}  // namespace

bool AccountForPods(wire::PodsSeen& known, const WorkloadSnapshot& seen, bool pinned) {
  wire::PodsSeen before = known;
  if (seen.vanished.ok()) {
    for (const WorkloadSnapshot::Vanished& vanished : *seen.vanished) {
      NoteDoubt(known, vanished.pod, DoubtAboutVanished(vanished));
      known.mutable_nodes()->erase(vanished.pod.key);
    }
  }
  NoteUnseenPods(known, seen, pinned);
  NoteSharedCluster(known, seen);
  if (seen.vanished.ok()) {
    known.set_unlisted_failures(MissingFailures(seen, /*with_vanished=*/false));
    known.set_closed(seen.makes_no_pods() && (pinned || known.uids_complete()));
    NoteVersions(known, seen);
    // Versions change with every look, and only the first are a reason by themselves to save.
    if (!before.version().empty()) NoteVersions(before, seen);
  }
  for (const WorkloadSnapshot::Pod& pod : seen.taken) {
    NoteDoubt(known, pod, pod.kubelet_saw_end() ? "" : "has left the workload and is not touched");
    known.mutable_nodes()->erase(pod.key);
  }
  for (const WorkloadSnapshot::Pod& pod : seen.pods) {
    if (pod.finished()) NoteDoubt(known, pod, DoubtAboutFinished(pod));
    // One that has no node yet may get one before the next look.
    if (pod.kubelet_saw_end()) {
      known.mutable_nodes()->erase(pod.key);
    } else {
      (*known.mutable_nodes())[pod.key] = pod.node;
    }
  }
  if (seen.vanished.ok() || !Same(known.family(), seen.family)) {
    *known.mutable_family() = seen.family;
  }
  if (known.cluster_uid().empty()) known.set_cluster_uid(seen.cluster_uid);
  return !Same(known, before);
}

void NoteBackedUp(wire::PodsSeen& known) {
  if (known.uids_complete() || known.may_be_given_up()) return;
  known.set_may_be_given_up(true);
  known.set_learnt_late(true);
  if (!known.object_uid().empty()) AddOnce(*known.mutable_job_uids(), known.object_uid());
  for (const auto& [uid, member] : known.family().members()) {
    AddOnce(*known.mutable_job_uids(), member.root_uid());
  }
  for (const auto& [uid, root] : known.family().labelled())
    AddOnce(*known.mutable_job_uids(), root);
}

}  // namespace allstop::head
