#include "head/kubernetes/objects.h"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "common/base/printable.h"

namespace allstop::head {
namespace {

using power::At;
using power::Json;
using power::ListAt;
using power::TextAt;

std::optional<int64_t> NumberAt(const Json& object, absl::string_view path) {
  const Json& value = At(object, path);
  return value.is_number_integer() ? std::optional(value.get<int64_t>()) : std::nullopt;
}

// Jobs, JobSets and Kubeflow's jobs say it with a condition, pods with their phase, and a RayJob
// with a field of its own.
bool HasResult(const Json& object, const std::string& word) {
  return HasCondition(object, word) || TextAt(object, "status.phase") == word ||
         TextAt(object, "status.jobDeploymentStatus") == word;
}

}  // namespace

bool HasCondition(const Json& object, const std::string& type) {
  return std::ranges::any_of(ListAt(object, "status.conditions"), [&](const Json& condition) {
    return TextAt(condition, "type") == type && TextAt(condition, "status") == "True";
  });
}

Metadata MetadataOf(const Json& object, const ApiType& type) {
  Metadata metadata{{type.kind, TextAt(object, "metadata.name"), TextAt(object, "metadata.uid")}};
  for (const Json& owner : ListAt(object, "metadata.ownerReferences")) {
    const std::string version = TextAt(owner, "apiVersion");
    const size_t slash = version.find('/');
    const std::string group = slash == std::string::npos ? "" : version.substr(0, slash);
    const bool controller = power::TrueAt(owner, "controller");
    if (controller) metadata.owners.clear();
    metadata.owners.push_back(
        {TextAt(owner, "kind") + "." + group, TextAt(owner, "name"), TextAt(owner, "uid")});
    if (controller) break;
  }
  return metadata;
}

WorkloadSnapshot::Object ObjectOf(const Json& object, const ApiType& type) {
  WorkloadSnapshot::Object read{
      .type = absl::StrCat(type.plural, ".", type.version, ".", type.group),
      .name = TextAt(object, "metadata.name"),
      .uid = TextAt(object, "metadata.uid"),
      .version = TextAt(object, "metadata.resourceVersion"),
      .deleted = !TextAt(object, "metadata.deletionTimestamp").empty(),
      .complete = HasResult(object, "Complete") || HasResult(object, "Completed") ||
                  HasResult(object, "Succeeded"),
      .failed = HasResult(object, "Failed")};
  read.path = type.PathIn(TextAt(object, "metadata.namespace")) + "/" + read.name;
  for (const Json& finalizer : ListAt(object, "metadata.finalizers")) {
    if (finalizer.is_string()) read.finalizers.push_back(finalizer.get<std::string>());
  }
  read.on_shared_cluster =
      type.kind == "RayJob.ray.io" && !At(object, "spec.clusterSelector").empty();
  if (type.kind == kPodKind) read.sort = WorkloadSnapshot::Object::Sort::kPod;
  if (type.kind == kJobKind) {
    read.sort = WorkloadSnapshot::Object::Sort::kJob;
    read.failed_pods = NumberAt(object, "status.failed").value_or(0) +
                       std::ssize(ListAt(object, "status.uncountedTerminatedPods.failed"));
  }
  return read;
}

WorkloadSnapshot::Pod PodOf(const Json& object) {
  WorkloadSnapshot::Pod pod{
      .name = Printable(TextAt(object, "metadata.name")),
      .uid = TextAt(object, "metadata.uid"),
      .node = Printable(TextAt(object, "spec.nodeName")),
      .phase = Printable(TextAt(object, "status.phase")),
      .own_grace = NumberAt(object, "spec.terminationGracePeriodSeconds").value_or(0),
      .deletion_grace = NumberAt(object, "metadata.deletionGracePeriodSeconds")};
  for (const Json& container : ListAt(object, "status.containerStatuses")) {
    if (At(container, "state.running").is_object()) pod.has_running = true;
    if (At(container, "state.terminated").is_object()) pod.has_ended = true;
  }
  // A sidecar is an init container that keeps running.
  for (const Json& container : ListAt(object, "status.initContainerStatuses")) {
    if (At(container, "state.running").is_object()) pod.has_running = true;
  }
  for (const Json& condition : ListAt(object, "status.conditions")) {
    if (TextAt(condition, "reason") == "DeletionByPodGC") pod.collected = true;
  }
  return pod;
}

}  // namespace allstop::head
