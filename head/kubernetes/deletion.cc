#include "head/kubernetes/deletion.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "common/power/json.h"
#include "head/kubernetes/api_types.h"
#include "head/kubernetes/side_by_side.h"

namespace allstop::head {
namespace {

// The garbage collector is often quicker. Only a look says what is gone.
absl::Status UnlessNotFound(const absl::Status& status) {
  return absl::StrContains(MessageOf(status), "(NotFound)") ? absl::OkStatus() : status;
}

// With a uid, it fails on any other object.
absl::Status SendDeletion(const Kubectl& cluster, const std::string& url, const std::string& uid,
                          power::Json options) {
  options["kind"] = "DeleteOptions";
  options["apiVersion"] = "v1";
  options["propagationPolicy"] = "Background";
  if (!uid.empty()) options["preconditions"]["uid"] = uid;
  return UnlessNotFound(
      cluster.Output({"delete", "--filename=-", "--raw=" + url}, options.dump()).status());
}

// It fails on any other object, and if the finalizers are no longer those that were seen.
absl::Status SetFinalizer(const Kubectl& cluster, const std::string& space,
                          WorkloadSnapshot::Object& object, bool on) {
  if (object.has_finalizer() == on) return absl::OkStatus();
  std::vector<std::string> next = object.finalizers;
  std::erase(next, kGraceFinalizer);
  if (on) next.emplace_back(kGraceFinalizer);
  const power::Json now =
      object.finalizers.empty() ? power::Json() : power::Json(object.finalizers);
  const power::Json patch = {{{"op", "test"}, {"path", "/metadata/uid"}, {"value", object.uid}},
                             {{"op", "test"}, {"path", "/metadata/finalizers"}, {"value", now}},
                             {{"op", "add"}, {"path", "/metadata/finalizers"}, {"value", next}}};
  RETURN_IF_ERROR(cluster
                      .Output({"patch", "--namespace=" + space, "--type=json",
                               "--patch=" + patch.dump(), "--", object.type, object.name})
                      .status());
  object.finalizers = std::move(next);
  return absl::OkStatus();
}

// A Job's labels name its uid, so one request takes all of its pods. The names of other pods are
// reused, so each is deleted by its own uid.
absl::Status DeletePods(const Kubectl& cluster, const v1::KubernetesJob& target,
                        const WorkloadSnapshot& seen, int64_t grace_seconds) {
  const std::string path = ApiType::Pods().PathIn(target.namespace_());
  std::map<std::string, std::string> uids_by_url;
  for (const WorkloadSnapshot::Pod& pod : seen.pods) {
    if (pod.deletion_grace && *pod.deletion_grace <= grace_seconds) continue;
    if (pod.labelled) {
      uids_by_url.try_emplace(absl::StrCat(path, "?labelSelector=controller-uid%3D", pod.root_uid,
                                           ",job-name%3D", target.name()));
    } else {
      uids_by_url[path + "/" + pod.name] = pod.uid;
    }
  }
  std::vector<std::pair<std::string, std::string>> requests(uids_by_url.begin(), uids_by_url.end());
  return SideBySide(requests, [&](const auto& request) {
    return SendDeletion(cluster, request.first, request.second,
                        {{"gracePeriodSeconds", grace_seconds}});
  });
}

}  // namespace

absl::Status DeleteWorkload(const Kubectl& cluster, const v1::KubernetesJob& target,
                            const WorkloadSnapshot& seen, int64_t grace_seconds) {
  using Object = WorkloadSnapshot::Object;
  ALLSTOP_CHECK(grace_seconds > 0);
  const bool has_root = seen.object && seen.object->sort != Object::Sort::kPod;
  std::vector<Object> objects = seen.owners;
  if (has_root) objects.insert(objects.begin(), *seen.object);
  const auto set_finalizers = [&](bool on) {
    return SideBySide(objects, [&](Object& object) {
      if (on && object.deleted) return absl::OkStatus();
      return UnlessNotFound(SetFinalizer(cluster, target.namespace_(), object, on));
    });
  };
  const auto remove = [&](const Object& object) {
    return object.deleted ? absl::OkStatus() : SendDeletion(cluster, object.path, object.uid, {});
  };

  // The garbage collector gives pods their own grace, which nothing can lengthen afterwards. A
  // finalizer keeps it waiting, while a controller already takes its object for deleted. Without
  // the right to set one, the kill still goes ahead.
  const auto needs_longer = [&](const WorkloadSnapshot::Pod& pod) {
    return !pod.deletion_grace && !pod.finished() && pod.own_grace < grace_seconds;
  };
  if (std::ranges::any_of(seen.pods, needs_longer)) set_finalizers(true).IgnoreError();
  if (has_root) {
    RETURN_IF_ERROR(remove(objects[0]));  // Its controller would only replace the rest.
    objects[0].deleted = true;
  }
  absl::Status status = SideBySide(objects, remove);
  const absl::Status of_pods = DeletePods(cluster, target, seen, grace_seconds);
  status.Update(of_pods);
  // A pod that was missed is still owed the job's grace. Once that is over, the collector may help.
  if (of_pods.ok() || grace_seconds == 1) status.Update(set_finalizers(false));
  return status;
}

}  // namespace allstop::head
