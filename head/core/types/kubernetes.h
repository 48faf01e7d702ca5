// What the core asks its driver to do in Kubernetes, and what the driver finds there.
#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "allstop/internal/v1/head_store.pb.h"
#include "allstop/v1/resource.pb.h"
#include "common/base/protos.h"
#include "common/base/status.h"

namespace allstop::head {

// An entry of a job's off_node_parts, which only grows.
struct OffNodeId {
  std::string job_id;
  int index = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr): it takes the comparison with 0 for a pointer.
  auto operator<=>(const OffNodeId&) const = default;
};

// One look at a Job object, and then at its pods.
struct JobSnapshot {
  struct JobObject {
    std::string uid;
    // Its pods get the labels by which they are found.
    bool labelled = false;
    // It is being deleted, so the controller makes no more pods.
    bool deleted = false;
    // Allstop's own finalizer, that is.
    bool has_finalizer = false;
    bool complete = false;
    bool failed = false;
    // Its controller's count, which includes pods that were deleted.
    int64_t failed_pods = 0;
  };

  struct Pod {
    bool finished() const { return phase == "Succeeded" || phase == "Failed"; }
    // A phase alone proves less, since the control plane fails the pods of a node that it has lost.
    bool kubelet_saw_end() const { return finished() && has_ended && !has_running && !collected; }

    std::string name;
    std::string job_uid;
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

    // As it was at its end. Only its name and node if the API server's history is too short.
    Pod pod;
    bool in_history = false;
    // Asked for unless the kubelet saw the pod end.
    Node node = Node::kNotAsked;
  };

  // Nothing runs, and nothing more will be started.
  bool idle() const {
    return (!job || job->complete || job->failed || job->deleted) &&
           std::all_of(pods.begin(), pods.end(), [](const Pod& pod) { return pod.finished(); });
  }

  std::optional<JobObject> job;
  std::vector<Pod> pods;
  // A resource version from just before the pods were listed.
  std::string version;
  // The API server no longer has all events since the last look, so `vanished` has only known pods.
  bool history_lost = false;
  // A failure to find this out must not keep the other pods from being deleted.
  absl::StatusOr<std::vector<Vanished>> vanished = std::vector<Vanished>();
};

struct KubernetesCall {
  OffNodeId part;
  v1::KubernetesJob target;
  // What to delete. Without it, the call only looks.
  std::optional<JobSnapshot> doomed;
  // At least 1, since 0 would remove a pod's record without waiting for its end.
  int64_t grace_seconds = 0;
  // For a look.
  wire::PodsSeen known;
  // The look is the first of a rung, so a deletion waits for it.
  bool urgent = false;
};

}  // namespace allstop::head
