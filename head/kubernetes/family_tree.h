#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "allstop/internal/v1/head_store.pb.h"
#include "allstop/v1/resource.pb.h"
#include "head/kubernetes/api_types.h"
#include "head/kubernetes/objects.h"

namespace allstop::head {

// Finds out, for one look, what is a workload's. It follows owner references upwards, and lists
// each kind of owner as it meets it. Labels would not do, since anyone may use the same ones.
class FamilyTree {
 public:
  // `kind` is the workload's. The references have to outlast this.
  FamilyTree(const Kubectl& cluster, const ApiTypes& types, const v1::KubernetesJob& target,
             std::string kind, const wire::Family& known);

  // A pod can own others, as Spark's driver does.
  void AddPod(const Metadata& pod, bool stands);

  // From now on, an owner that is not listed is looked for in the history between these versions.
  void UseHistory(const std::string& from, const std::string& to);

  // The uid of the workload's object that this is below, or empty if it is not the workload's.
  std::string RootOf(const Metadata& object);

  // Notes a pod for the next look, which may find it without its owner.
  void Remember(const Metadata& pod, const std::string& root_uid);
  // The same for one that a Job's labels identify, and that may own objects which outlast it.
  void RememberLabelled(const std::string& pod_uid, const std::string& root_uid);

  // Fills in `owners`, `family` and `history_lost`. With `forget`, what no longer exists is dropped
  // from the family. Fails if there is a pod that may be the workload's, for all that is known.
  absl::Status Finish(WorkloadSnapshot& seen, bool forget);

 private:
  struct Entry {
    Metadata metadata;
    // It exists, and its deletion has not begun.
    bool stands = false;
    // Unset for pods, and for what only the history has.
    std::optional<WorkloadSnapshot::Object> object;
  };

  bool IsRoot(const ObjectReference& object) const;
  std::string RootOfOwner(const ObjectReference& owner);
  std::string RememberedRoot(const std::string& uid) const;
  const Entry* FindOwner(const ObjectReference& owner);
  const ObjectReference* FormerOwner(const ObjectReference& object);
  void LoadKnownKinds();
  // Each reads a kind once.
  void Load(const std::string& kind);
  void LoadHistory(const std::string& kind, const std::function<bool()>& expects_more);
  const ApiType* TypeOf(const std::string& kind);
  void NoteFailure(const std::string& kind, const absl::Status& status);

  const Kubectl& cluster_;
  const ApiTypes& types_;
  const v1::KubernetesJob& target_;
  const std::string kind_;
  const wire::Family& known_;
  std::optional<ApiTypes> discovered_;

  std::string history_from_;
  // Empty until the history may be used.
  std::string history_to_;
  std::set<std::string> loaded_ = {kPodKind};
  std::set<std::string> replayed_ = {kPodKind};
  // These are by uid. `roots_` has each owner that has been asked about.
  std::map<std::string, Entry> entries_;
  std::map<std::string, std::string> roots_;
  // For each object in the history that has been read: the last owners that it had there.
  std::map<std::string, std::vector<ObjectReference>> former_owners_;
  // What this look has found.
  wire::Family family_;
  std::vector<WorkloadSnapshot::Object> owners_;
  bool history_lost_ = false;
  absl::Status problem_;
};

}  // namespace allstop::head
