#include "head/core/kubernetes/pods.h"

#include <algorithm>

namespace allstop::head {
namespace {

using Node = JobSnapshot::Vanished::Node;

// These return why the pod may still run, or nothing.

std::string DoubtAboutFinished(const JobSnapshot::Pod& pod) {
  if (pod.collected) return "was given up after its node had been removed";
  return pod.has_running ? "was called finished, but not by its kubelet" : "";
}

std::string DoubtAboutVanished(const JobSnapshot::Vanished& vanished, bool suspect) {
  const JobSnapshot::Pod& pod = vanished.pod;
  if (pod.kubelet_saw_end()) return "";
  if (pod.node.empty())
    return vanished.in_history ? "" : "vanished unseen, and may have got a node";
  if (vanished.node == Node::kNotReady) return "vanished while its node was not ready";
  // What is left of these never had a container, such as a pod that its kubelet turned down.
  if (pod.finished()) return DoubtAboutFinished(pod);
  if (vanished.node != Node::kReady) return "vanished, and its node has been removed";
  // A kubelet before Kubernetes 1.27 reports the containers' end, but leaves the phase as it was.
  if (vanished.in_history) return pod.has_ended && !pod.has_running ? "" : "was deleted by force";
  return suspect ? "vanished unseen, after a forced deletion or a kill that did not work" : "";
}

void NoteDoubt(wire::PodsSeen& known, const JobSnapshot::Pod& pod, const std::string& doubt) {
  if (doubt.empty() || !known.doubt().empty()) return;
  known.set_doubt(absl::StrCat("the pod ", pod.name, pod.node.empty() ? "" : " on ", pod.node, " ",
                               doubt, ", so it may still run"));
}

// Without the history, only the Job's own count can tell of a pod that no look has listed. A pod
// that vanishes while it runs is counted as failed, from the moment that its deletion begins.
void CountFailures(wire::PodsSeen& known, const JobSnapshot& seen) {
  if (!seen.job) return;
  const auto is_counted = [](const JobSnapshot::Pod& pod) {
    return pod.phase == "Failed" || (pod.deletion_grace && !pod.finished());
  };
  const int64_t unlisted =
      std::max<int64_t>(seen.job->failed_pods - std::ranges::count_if(seen.pods, is_counted), 0);
  if (seen.history_lost && known.doubt().empty() &&
      unlisted > known.unlisted_failures() + std::ssize(*seen.vanished)) {
    known.set_doubt("a pod failed and vanished while the head was away, so it may still run");
  }
  known.set_unlisted_failures(unlisted);
}

}  // namespace

bool AccountForPods(wire::PodsSeen& known, const JobSnapshot& seen, bool overdue) {
  wire::PodsSeen before = known;
  if (seen.job && !seen.job->labelled) {
    if (known.unlabelled_uid().empty()) known.set_unlabelled_uid(seen.job->uid);
    const bool finished = seen.job->complete || seen.job->failed;
    if (finished && known.unlabelled_uid() == seen.job->uid) known.clear_unlabelled_uid();
  }
  if (seen.vanished.ok()) {
    for (const JobSnapshot::Vanished& vanished : *seen.vanished) {
      NoteDoubt(known, vanished.pod, DoubtAboutVanished(vanished, known.suspect()));
      known.mutable_nodes()->erase(vanished.pod.name);
    }
    CountFailures(known, seen);
    // The version changes with every look, and is no reason by itself to save each.
    known.set_version(seen.version);
    before.set_version(seen.version);
  }
  for (const JobSnapshot::Pod& pod : seen.pods) {
    if (pod.finished()) {
      NoteDoubt(known, pod, DoubtAboutFinished(pod));
    } else if (overdue || pod.deletion_grace == 0) {
      known.set_suspect(true);
    }
    // One that has no node yet may get one before the next look.
    if (pod.kubelet_saw_end()) {
      known.mutable_nodes()->erase(pod.name);
    } else {
      (*known.mutable_nodes())[pod.name] = pod.node;
    }
  }
  return !Same(known, before);
}

}  // namespace allstop::head
