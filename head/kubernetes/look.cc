#include "head/kubernetes/look.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "common/base/find.h"
#include "head/kubernetes/family_tree.h"
#include "head/kubernetes/objects.h"
#include "head/kubernetes/reads.h"

namespace allstop::head {
namespace {

// Anyone who can make a pod chooses its labels and owners, and uids go into URLs and receipts.
bool IsUid(const std::string& text) {
  return !text.empty() && text.size() <= 64 &&
         std::ranges::all_of(text, [](char c) { return absl::ascii_isalnum(c) || c == '-'; });
}

// Fills in the nodes of the pods for which the kubelet's word is missing.
absl::Status AskNodes(const Kubectl& cluster, std::vector<WorkloadSnapshot::Vanished>& vanished) {
  using Readiness = WorkloadSnapshot::Vanished::Node;
  const auto is_settled = [](const WorkloadSnapshot::Vanished& one) {
    return !one.in_history || one.pod.node.empty() || one.pod.kubelet_saw_end();
  };
  if (std::ranges::all_of(vanished, is_settled)) return absl::OkStatus();
  std::map<std::string, Readiness> nodes;
  const auto add = [&](const power::Json& node) {
    nodes[power::TextAt(node, "metadata.name")] =
        HasCondition(node, "Ready") ? Readiness::kReady : Readiness::kNotReady;
  };
  RETURN_IF_ERROR(ListObjects(cluster, "/api/v1/nodes?", add).status());
  for (WorkloadSnapshot::Vanished& one : vanished) {
    const Readiness* node = Find(nodes, one.pod.node);
    one.node = node == nullptr ? Readiness::kRemoved : *node;
  }
  return absl::OkStatus();
}

class Look {
 public:
  Look(const Kubectl& cluster, const ApiTypes& types, const ApiType& type,
       const v1::KubernetesJob& target, const wire::PodsSeen& known)
      : cluster_(cluster),
        type_(type),
        target_(target),
        known_(known),
        tree_(cluster, types, target, type.kind, known.family()) {}

  absl::StatusOr<WorkloadSnapshot> Take(bool urgent) {
    // The root comes first: once it is gone, no pod can turn up after the list of pods.
    RETURN_IF_ERROR(ReadRoot());
    RETURN_IF_ERROR(CheckCluster());
    RETURN_IF_ERROR(ListPods());
    if (urgent && !seen_.idle() && !is_first()) {
      problem_.Update(absl::UnavailableError("their history has yet to be read"));
    } else {
      problem_.Update(ReadHistory());
    }
    const bool stands = seen_.object && !seen_.object->deleted;
    problem_.Update(tree_.Finish(seen_, /*forget=*/stands && problem_.ok()));
    if (problem_.ok()) problem_ = AskNodes(cluster_, *seen_.vanished);
    if (!problem_.ok()) seen_.vanished = problem_;
    return seen_;
  }

 private:
  struct PodRecord {
    WorkloadSnapshot::Pod pod;
    Metadata metadata;
    // The uid in its labels, if those are the ones that a Job of the workload's name gives.
    std::string label;
    // From the history: the owners that it had first.
    std::vector<ObjectReference> first_owners;
    bool listed = false;
    bool deleted = false;
  };

  bool is_first() const { return known_.version().empty(); }

  // Pods keep a Job's labels when they are orphaned.
  std::string LabelIn(const power::Json& metadata) const {
    std::string uid = power::TextAt(metadata, "labels.controller-uid");
    const bool fits = type_.kind == kJobKind && IsUid(uid) &&
                      power::TextAt(metadata, "labels.job-name") == target_.name() &&
                      (target_.uid().empty() || uid == target_.uid());
    return fits ? uid : "";
  }

  // A Job's labels would not do as a filter, since what it owns through other objects lacks them.
  std::string PodsUrl() const { return ApiType::Pods().PathIn(target_.namespace_()) + "?"; }

  absl::Status ReadRoot() {
    const auto add = [&](const power::Json& json) {
      const WorkloadSnapshot::Object root = ObjectOf(json, type_);
      if (root.name != target_.name() || (!target_.uid().empty() && root.uid != target_.uid()))
        return;
      seen_.object = root;
      seen_.object->root_uid = root.uid;
    };
    const std::string url = absl::StrCat(type_.PathIn(target_.namespace_()),
                                         "?fieldSelector=metadata.name%3D", target_.name(), "&");
    return ListObjects(cluster_, url, add).status();
  }

  // Another cluster would list no pods, or a stranger's under the same name. An account that has
  // never been allowed to ask still works for Jobs, and `doctor` names the right.
  absl::Status CheckCluster() {
    const absl::StatusOr<power::Json> space = ReadJson(cluster_, "/api/v1/namespaces/kube-system");
    if (space.ok()) seen_.cluster_uid = power::TextAt(*space, "metadata.uid");
    if (known_.cluster_uid().empty()) return absl::OkStatus();
    problem_.Update(Annotate(space.status(), "this may be another cluster"));
    if (!space.ok() || seen_.cluster_uid == known_.cluster_uid()) return absl::OkStatus();
    return Refused("the kubeconfig now leads to another cluster than the workload's");
  }

  PodRecord& Note(const power::Json& json) {
    PodRecord& record = records_[power::TextAt(json, "metadata.uid")];
    if (record.listed) return record;
    record.pod = PodOf(json);
    record.pod.key = record.pod.name;
    if (!known_.nodes().contains(record.pod.name)) {
      absl::StrAppend(&record.pod.key, "@", record.pod.uid);
    }
    record.metadata = MetadataOf(json, ApiType::Pods());
    record.label = LabelIn(power::At(json, "metadata"));
    tree_.AddPod(record.metadata, /*stands=*/!record.pod.deletion_grace);
    return record;
  }

  absl::Status ListPods() {
    const auto add = [&](const power::Json& json) { Note(json).listed = true; };
    ASSIGN_OR_RETURN(seen_.version, ListObjects(cluster_, PodsUrl(), add));
    SortPods();
    return absl::OkStatus();
  }

  // The history has each pod's last state, also for the pods that no look has listed.
  absl::Status ReadHistory() {
    std::map<std::string, std::string> missing(known_.nodes().begin(), known_.nodes().end());
    for (const auto& [uid, record] : records_) missing.erase(record.pod.key);
    const auto each = [&](const power::Json& json, bool deleted) {
      PodRecord& record = Note(json);
      if (record.first_owners.empty())
        record.first_owners = MetadataOf(json, ApiType::Pods()).owners;
      // The next look will find the end of a pod that this one has listed.
      record.deleted = deleted && !record.listed;
      missing.erase(record.pod.key);
    };
    const auto expects_more = [&] {
      return !missing.empty() || std::ranges::any_of(records_, [](const auto& entry) {
        return !entry.second.listed && !entry.second.deleted;
      });
    };
    ASSIGN_OR_RETURN(
        const bool whole,
        ReplayHistory(cluster_, PodsUrl(), {known_.version(), seen_.version, each, expects_more}));
    if (whole && !missing.empty()) {
      return absl::UnknownError("the API server's history of the pods is incomplete");
    }
    seen_.history_lost = !whole && !is_first();
    tree_.UseHistory(known_.version(), seen_.version);
    SortPods();
    for (const auto& [key, node] : missing) {
      seen_.vanished->push_back(
          {.pod = {.name = key.substr(0, key.find('@')), .key = key, .node = node}});
    }
    return absl::OkStatus();
  }

  // The record's pod, with a root if it is the workload's.
  WorkloadSnapshot::Pod Identify(const PodRecord& record) {
    WorkloadSnapshot::Pod pod = record.pod;
    const std::vector<ObjectReference>& owners = record.metadata.owners;
    pod.owner_uid = owners.empty() ? record.label : owners[0].uid;
    pod.labelled = !record.label.empty() && pod.owner_uid == record.label && owners.size() <= 1;
    pod.root_uid = pod.labelled ? record.label : tree_.RootOf(record.metadata);
    if (!IsUid(pod.root_uid)) pod.root_uid.clear();
    if (pod.labelled) tree_.RememberLabelled(pod.uid, pod.root_uid);
    if (!pod.labelled && !record.deleted && !pod.kubelet_saw_end()) {
      tree_.Remember(record.metadata, pod.root_uid);
    }
    return pod;
  }

  // Gives each pod of the workload's its place among the listed, the taken and the vanished.
  void SortPods() {
    seen_.pods.clear();
    seen_.taken.clear();
    seen_.vanished->clear();
    bool labels_mislead = false;
    for (const auto& [uid, record] : records_) {
      WorkloadSnapshot::Pod pod = Identify(record);
      const bool belongs = !pod.root_uid.empty();
      if (!record.deleted && !record.label.empty() && !pod.labelled) labels_mislead = true;
      if (!belongs && !is_first() && !record.first_owners.empty()) {
        pod.root_uid = tree_.RootOf({record.metadata.self, record.first_owners});
      }
      if (pod.root_uid.empty() && !known_.nodes().contains(pod.key)) continue;
      if (record.deleted) {
        seen_.vanished->push_back({.pod = pod, .in_history = true});
      } else {
        (belongs ? seen_.pods : seen_.taken).push_back(pod);
      }
    }
    for (WorkloadSnapshot::Pod& pod : seen_.pods) pod.labelled = pod.labelled && !labels_mislead;
    if (is_first() && target_.uid().empty()) ForgetEarlierNamesakes();
  }

  // The history reaches back to workloads that had the name, and were gone before this one began.
  void ForgetEarlierNamesakes() {
    std::set<std::string> roots;
    if (seen_.object) roots.insert(seen_.object->uid);
    for (const WorkloadSnapshot::Pod& pod : seen_.pods) roots.insert(pod.root_uid);
    std::erase_if(*seen_.vanished, [&](const WorkloadSnapshot::Vanished& one) {
      return !roots.contains(one.pod.root_uid) && !known_.nodes().contains(one.pod.key);
    });
  }

  const Kubectl& cluster_;
  const ApiType& type_;
  const v1::KubernetesJob& target_;
  const wire::PodsSeen& known_;
  FamilyTree tree_;
  // By uid.
  std::map<std::string, PodRecord> records_;
  WorkloadSnapshot seen_;
  // Why the pods cannot all be accounted for.
  absl::Status problem_;
};

}  // namespace

absl::StatusOr<WorkloadSnapshot> LookAtWorkload(const Kubectl& cluster,
                                                const v1::KubernetesJob& target,
                                                const wire::PodsSeen& known, bool urgent) {
  ApiTypes types{.all = {ApiType::Jobs()}};
  ApiType type = ApiType::Jobs();
  if (!target.type().empty()) {
    ASSIGN_OR_RETURN(types, DiscoverTypes(cluster));
    ASSIGN_OR_RETURN(type, types.Named(target.type()));
  }
  return Look(cluster, types, type, target, known).Take(urgent);
}

}  // namespace allstop::head
