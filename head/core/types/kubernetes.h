// What the core asks its driver to do in Kubernetes, and what the driver finds there.
#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "allstop/internal/v1/head_store.pb.h"
#include "allstop/v1/resource.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"

namespace allstop::head {

// Keeps the garbage collector from an object's pods until they have been given the job's grace.
inline constexpr char kGraceFinalizer[] = "allstop.internal/grace";

// An entry of a job's off_node_parts, which only grows.
struct OffNodeId {
  std::string job_id;
  int index = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr): it takes the comparison with 0 for a pointer.
  auto operator<=>(const OffNodeId&) const = default;
};

// One look at a workload's own object, and then at its pods and at the objects in between. The
// object is the *root* of all these. A name without a uid may have had several roots.
struct WorkloadSnapshot {
  struct Object {
    enum class Sort { kJob, kPod, kOther };

    // It makes no more pods. An unknown controller may go on until its object has gone.
    bool over() const { return complete || failed || (deleted && sort != Sort::kOther); }
    bool has_finalizer() const { return std::ranges::count(finalizers, kGraceFinalizer) > 0; }

    Sort sort = Sort::kOther;
    // As kubectl takes it.
    std::string type;
    std::string name;
    // In the API.
    std::string path;
    std::string uid;
    std::string root_uid;
    std::string version;
    std::vector<std::string> finalizers;
    // Its deletion has begun.
    bool deleted = false;
    bool complete = false;
    bool failed = false;
    // It is a RayJob whose processes run in the pods of a cluster that it does not own.
    bool on_shared_cluster = false;
    // A Job's own count, which includes pods that were deleted.
    int64_t failed_pods = 0;
  };

  struct Pod {
    bool finished() const { return phase == "Succeeded" || phase == "Failed"; }
    // A phase alone proves less, since the control plane fails the pods of a node that it has lost.
    bool kubelet_saw_end() const { return finished() && has_ended && !has_running && !collected; }

    std::string name;
    // In PodsSeen.nodes.
    std::string key;
    std::string uid;
    std::string owner_uid;
    std::string root_uid;
    // Its root is a Job whose labels select its own pods and no others.
    bool labelled = false;
    // Empty until it is scheduled.
    std::string node;
    std::string phase;
    // In seconds: from its spec, and from its deletion once that has begun.
    int64_t own_grace = 0;
    std::optional<int64_t> deletion_grace;
    // Whether its kubelet has reported a container in that state.
    bool has_running = false;
    bool has_ended = false;
    // The garbage collector has given it up, since its node was removed.
    bool collected = false;
  };

  // A pod whose record has gone since the last look.
  struct Vanished {
    enum class Node { kNotAsked, kReady, kNotReady, kRemoved };

    // As it was at its end. Only its name, key and node if the API server's history is too short.
    Pod pod;
    bool in_history = false;
    // Asked for unless the kubelet saw the pod end.
    Node node = Node::kNotAsked;
  };

  // Whether the root, if it is there, and all the owners pass the test.
  template <typename Test>
  bool AllObjects(Test test) const {
    return (!object || test(*object)) && std::ranges::all_of(owners, test);
  }
  bool makes_no_pods() const { return AllObjects(std::mem_fn(&Object::over)); }
  bool idle() const { return makes_no_pods() && std::ranges::all_of(pods, &Pod::finished); }

  std::optional<Object> object;
  // The objects between the root and its pods, each after its own owner.
  std::vector<Object> owners;
  std::vector<Pod> pods;
  // These were the workload's, and now are another's or nobody's.
  std::vector<Pod> taken;
  // To be given to the next look.
  wire::Family family;
  std::string cluster_uid;
  // The resource version of the list of pods.
  std::string version;
  // The API server no longer has all events since the last look.
  bool history_lost = false;
  // Or why the pods cannot all be accounted for, which must not keep those that were found from
  // being deleted.
  absl::StatusOr<std::vector<Vanished>> vanished = std::vector<Vanished>();
};

struct KubernetesCall {
  OffNodeId part;
  v1::KubernetesJob target;
  // What to delete. Without it, the call only looks.
  std::optional<WorkloadSnapshot> doomed;
  // At least 1, since 0 would remove a pod's record without waiting for its end.
  int64_t grace_seconds = 0;
  // For a look.
  wire::PodsSeen known;
  // The look is the first of a rung, so a deletion waits for it.
  bool urgent = false;
};

}  // namespace allstop::head
