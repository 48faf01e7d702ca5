#include "head/kubernetes/family_tree.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "common/base/find.h"
#include "common/base/printable.h"
#include "head/kubernetes/reads.h"

namespace allstop::head {
namespace {

// The kinds that stand between a workload and its pods. Others are learned from the pods, but an
// owner that has yet to make its first would be missed.
constexpr std::pair<const char*, const char*> kOwnerKinds[] = {
    {"CronJob.batch", kJobKind},
    {"Deployment.apps", "ReplicaSet.apps"},
    {"JobSet.jobset.x-k8s.io", kJobKind},
    {"MPIJob.kubeflow.org", kJobKind},
    {"RayJob.ray.io", "RayCluster.ray.io"},
    {"RayJob.ray.io", kJobKind},
    {"TrainJob.trainer.kubeflow.org", "JobSet.jobset.x-k8s.io"},
    {"TrainJob.trainer.kubeflow.org", kJobKind},
};

}  // namespace

FamilyTree::FamilyTree(const Kubectl& cluster, const ApiTypes& types,
                       const v1::KubernetesJob& target, std::string kind, const wire::Family& known)
    : cluster_(cluster), types_(types), target_(target), kind_(std::move(kind)), known_(known) {
  *family_.mutable_owner_kinds() = known.owner_kinds();
  *family_.mutable_labelled() = known.labelled();
  family_.set_pods_are_owners(known.pods_are_owners());
}

void FamilyTree::AddPod(const Metadata& pod, bool stands) {
  entries_[pod.self.uid] = {.metadata = pod, .stands = stands};
}

void FamilyTree::UseHistory(const std::string& from, const std::string& to) {
  history_from_ = from;
  history_to_ = to;
  roots_.clear();
  owners_.clear();
  family_.clear_members();
}

std::string FamilyTree::RootOf(const Metadata& object) {
  if (IsRoot(object.self)) return object.self.uid;
  if (object.owners.empty()) {
    // An owner that is deleted can leave orphans. One that is still there has let this go.
    std::string root = RememberedRoot(object.self.uid);
    std::string owner_uid = root.empty() ? "" : known_.members().at(object.self.uid).owner_uid();
    if (const ObjectReference* former = root.empty() ? FormerOwner(object.self) : nullptr) {
      root = RootOfOwner(*former);
      owner_uid = former->uid;
    }
    if (root.empty()) return "";
    Load(kind_);
    LoadKnownKinds();
    const Entry* owner = Find(entries_, owner_uid);
    return owner != nullptr && owner->stands ? "" : root;
  }
  std::string root = RootOfOwner(object.owners[0]);
  const auto agrees = [&](const ObjectReference& owner) { return RootOfOwner(owner) == root; };
  if (root.empty() || !std::ranges::all_of(object.owners, agrees)) return "";
  if (object.owners[0].kind == kPodKind) family_.set_pods_are_owners(true);
  return root;
}

void FamilyTree::Remember(const Metadata& pod, const std::string& root_uid) {
  roots_[pod.self.uid] = root_uid;
  if (root_uid.empty()) return;
  wire::Family::Member& member = (*family_.mutable_members())[pod.self.uid];
  member.set_root_uid(root_uid);
  if (!pod.owners.empty()) member.set_owner_uid(pod.owners[0].uid);
}

void FamilyTree::RememberLabelled(const std::string& pod_uid, const std::string& root_uid) {
  (*family_.mutable_labelled())[pod_uid] = root_uid;
}

absl::Status FamilyTree::Finish(WorkloadSnapshot& seen, bool forget) {
  // An owner that has no pod now can make one.
  LoadKnownKinds();
  for (const auto& [uid, entry] : entries_) {
    if (entry.object) RootOfOwner(entry.metadata.self);
  }
  seen.owners = owners_;
  seen.family = family_;
  seen.history_lost = seen.history_lost || history_lost_;
  for (const auto& [uid, root] : family_.labelled()) {
    const bool needed = entries_.contains(uid) || roots_.contains(uid);
    if (forget && !needed) seen.family.mutable_labelled()->erase(uid);
  }
  for (const auto& [uid, member] : known_.members()) {
    const std::string* root = Find(roots_, uid);
    if (root == nullptr ? !forget || !problem_.ok() : !root->empty()) {
      seen.family.mutable_members()->insert({uid, member});
    }
  }
  return problem_;
}

bool FamilyTree::IsRoot(const ObjectReference& object) const {
  return object.kind == kind_ && object.name == target_.name() &&
         (target_.uid().empty() || object.uid == target_.uid());
}

std::string FamilyTree::RootOfOwner(const ObjectReference& owner) {
  if (IsRoot(owner)) return owner.uid;
  // The empty entry also ends a cycle.
  const auto [place, is_new] = roots_.try_emplace(owner.uid);
  if (!is_new) return place->second;
  if (const std::string* root = Find(family_.labelled(), owner.uid)) return place->second = *root;
  const Entry* entry = FindOwner(owner);
  if (entry == nullptr) return place->second = RememberedRoot(owner.uid);
  std::string root = RootOf(entry->metadata);
  Remember(entry->metadata, root);
  if (!root.empty() && entry->object) {
    owners_.emplace_back(*entry->object).root_uid = root;
    const std::string& kind = entry->metadata.self.kind;
    if (std::ranges::count(family_.owner_kinds(), kind) == 0) family_.add_owner_kinds(kind);
  }
  return root;
}

std::string FamilyTree::RememberedRoot(const std::string& uid) const {
  const wire::Family::Member* member = Find(known_.members(), uid);
  if (member == nullptr) return "";
  return target_.uid().empty() || member->root_uid() == target_.uid() ? member->root_uid() : "";
}

const FamilyTree::Entry* FamilyTree::FindOwner(const ObjectReference& owner) {
  Load(owner.kind);
  if (!entries_.contains(owner.uid) && RememberedRoot(owner.uid).empty()) {
    LoadHistory(owner.kind, [&] { return !entries_.contains(owner.uid); });
  }
  return Find(entries_, owner.uid);
}

// An object can be made and orphaned between two looks, and then only its history shows whose it
// was. Null if it has had no owner since the last look.
const ObjectReference* FamilyTree::FormerOwner(const ObjectReference& object) {
  if (history_from_.empty() || object.kind == kind_) return nullptr;
  const Entry* entry = Find(entries_, object.uid);
  if (entry != nullptr && entry->object && !HasReached(history_from_, entry->object->version)) {
    const auto is_missing = [&] { return !former_owners_.contains(object.uid); };
    LoadHistory(object.kind, is_missing);
    if (is_missing() && !history_lost_) {
      NoteFailure(object.kind, absl::UnknownError("the API server's history is incomplete"));
    }
  }
  const std::vector<ObjectReference>* owners = Find(former_owners_, object.uid);
  return owners != nullptr && owners->size() == 1 ? owners->data() : nullptr;
}

void FamilyTree::LoadKnownKinds() {
  for (const auto& [workload, kind] : kOwnerKinds) {
    if (kind_ == workload) Load(kind);
  }
  for (const std::string& kind : known_.owner_kinds()) Load(kind);
}

void FamilyTree::Load(const std::string& kind) {
  const ApiType* type = loaded_.insert(kind).second ? TypeOf(kind) : nullptr;
  if (type == nullptr) return;
  const auto add = [&](const power::Json& json) {
    const WorkloadSnapshot::Object object = ObjectOf(json, *type);
    entries_.try_emplace(object.uid, Entry{MetadataOf(json, *type), !object.deleted, object});
  };
  NoteFailure(kind, ListObjects(cluster_, type->PathIn(target_.namespace_()) + "?", add).status());
}

// An owner can come and go between two looks, and leave pods that are still stopping.
void FamilyTree::LoadHistory(const std::string& kind, const std::function<bool()>& expects_more) {
  const ApiType* type =
      !history_to_.empty() && replayed_.insert(kind).second ? TypeOf(kind) : nullptr;
  if (type == nullptr) return;
  const auto each = [&](const power::Json& json, bool deleted) {
    const Metadata metadata = MetadataOf(json, *type);
    std::vector<ObjectReference>& former = former_owners_[metadata.self.uid];
    if (!metadata.owners.empty()) former = metadata.owners;
    if (deleted) entries_.try_emplace(metadata.self.uid, Entry{metadata});
  };
  const absl::StatusOr<bool> whole =
      ReplayHistory(cluster_, type->PathIn(target_.namespace_()) + "?",
                    {history_from_, history_to_, each, expects_more});
  NoteFailure(kind, whole.status());
  if (whole.ok() && !*whole && !history_from_.empty()) history_lost_ = true;
}

// Null if no object of the kind can be the workload's: what is in no namespace has no owner in one.
const ApiType* FamilyTree::TypeOf(const std::string& kind) {
  // The look at a Job begins with no other type, since most Jobs need none.
  if (kind_ == kJobKind && kind != kJobKind && !discovered_) {
    const absl::StatusOr<ApiTypes> types = DiscoverTypes(cluster_);
    discovered_ = types.value_or(ApiTypes{.incomplete = types.status()});
  }
  const absl::StatusOr<const ApiType*> type =
      (kind != kind_ && discovered_ ? *discovered_ : types_).OfKind(kind);
  NoteFailure(kind, type.status());
  return type.ok() && *type != nullptr && (*type)->namespaced ? *type : nullptr;
}

// A Job owns its pods itself. So the head needs no right to any other type for it, unless it has
// seen the Job own one of that type.
void FamilyTree::NoteFailure(const std::string& kind, const absl::Status& status) {
  if (kind_ == kJobKind && absl::StrContains(status.message(), "(Forbidden)") &&
      std::ranges::count(family_.owner_kinds(), kind) == 0) {
    return;
  }
  problem_.Update(Annotate(status, "some may be owned through a " + Printable(kind)));
}

}  // namespace allstop::head
