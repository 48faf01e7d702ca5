#include "common/model/resources.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/printable.h"
#include "common/model/names.h"
#include "common/model/policy.h"

namespace allstop {
namespace {

constexpr size_t kLongestName = 256;
constexpr size_t kLongestHook = 4096;

// Letters, digits and `others`, starting with a letter or digit.
absl::Status CheckWord(absl::string_view word, absl::string_view others, absl::string_view what) {
  const auto allowed = [&](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains(others, c);
  };
  if (!word.empty() && word.size() <= kLongestName && absl::ascii_isalnum(word[0]) &&
      std::all_of(word.begin(), word.end(), allowed)) {
    return absl::OkStatus();
  }
  return Invalid(Quote(word), " is not ", what);
}

bool IsNumber(absl::string_view text) {
  return !text.empty() && text.size() < 10 &&
         std::all_of(text.begin(), text.end(), absl::ascii_isdigit);
}

absl::Status Check(const v1::Containers& containers) {
  if (containers.engine() != v1::Containers::DOCKER &&
      containers.engine() != v1::Containers::PODMAN) {
    return Invalid("containers need an engine: DOCKER or PODMAN");
  }
  if (containers.has_label()) return CheckWord(containers.label(), "._-/=:@", "a container label");
  return CheckWord(containers.name(), "._-", "a container's name or id");
}

absl::Status Check(const v1::SlurmSteps& steps) {
  if (steps.has_tag()) return CheckWord(steps.tag(), "._-", "a tag");
  const std::vector<absl::string_view> halves = absl::StrSplit(steps.id(), '.');
  const std::vector<absl::string_view> job = absl::StrSplit(halves[0], absl::MaxSplits('_', 1));
  if (halves.size() == 2 && IsNumber(job[0]) && IsNumber(job.back()) && IsNumber(halves[1])) {
    return absl::OkStatus();
  }
  return Invalid(Quote(steps.id()), " is not a Slurm step, such as 1234.0 or 1234_5.0");
}

absl::Status Check(const v1::KubernetesJob& job) {
  if (!job.cluster().empty()) RETURN_IF_ERROR(CheckWord(job.cluster(), "._-", "a cluster's name"));
  RETURN_IF_ERROR(CheckWord(job.namespace_(), "-", "a Kubernetes namespace"));
  if (!job.uid().empty()) RETURN_IF_ERROR(CheckWord(job.uid(), "-", "a Kubernetes uid"));
  return CheckWord(job.name(), ".-", "the name of a Kubernetes Job");
}

absl::Status Check(const v1::Hooks& hooks) {
  if (!hooks.name().empty()) RETURN_IF_ERROR(CheckWord(hooks.name(), "._-", "a name for hooks"));
  const std::string all = absl::StrCat(hooks.stop(), hooks.kill(), hooks.check(), hooks.cleanup());
  if (all.empty()) return Invalid("the hooks have no command");
  if (all.size() > kLongestHook) return Invalid("the hooks are longer than 4 KiB; call a script");
  if (absl::StrContains(all, '\0')) return Invalid("a hook contains a NUL byte");
  if (!hooks.has_timeout()) return absl::OkStatus();
  return CheckDuration(hooks.timeout(), "hook timeout", absl::Milliseconds(100), absl::Minutes(10))
      .status();
}

absl::Status Check(const v1::GpuClaim& claim) {
  if (claim.ids().empty() || claim.ids_size() > kMostResources) {
    return Invalid("a claim takes 1 to ", kMostResources, " GPUs");
  }
  for (const std::string& id : claim.ids()) {
    const bool uuid = (absl::StartsWith(id, "GPU-") || absl::StartsWith(id, "MIG-")) &&
                      CheckWord(id, "-/", "").ok();
    if (!uuid && !IsNumber(id) && (id != "all" || claim.ids_size() > 1)) {
      return Invalid(Quote(id), " is not a GPU's index or UUID");
    }
  }
  return absl::OkStatus();
}

absl::Status Check(const v1::DeviceClaim& claim) {
  const std::string& path = claim.path();
  if (absl::StartsWith(path, "/") && path.size() <= 1024 && Printable(path) == path) {
    return absl::OkStatus();
  }
  return Invalid(Quote(path), " is not the absolute path of a device");
}

}  // namespace

absl::StatusOr<v1::Resource> ParseResource(absl::string_view text) {
  const std::pair<std::string, std::string> halves = absl::StrSplit(text, absl::MaxSplits(':', 1));
  const std::string& kind = halves.first;
  absl::string_view rest = halves.second;
  v1::Resource resource;
  if (kind == "docker" || kind == "podman") {
    v1::Containers& containers = *resource.mutable_containers();
    containers.set_engine(kind == "docker" ? v1::Containers::DOCKER : v1::Containers::PODMAN);
    const bool by_label = absl::ConsumePrefix(&rest, "label=");
    *(by_label ? containers.mutable_label() : containers.mutable_name()) = std::string(rest);
  } else if (kind == "slurm-step") {
    resource.mutable_slurm_steps()->set_id(halves.second);
  } else if (kind == "k8s-job") {
    const std::vector<std::string> names = absl::StrSplit(rest, '/');
    if (names.size() != 2 && names.size() != 3) {
      return Invalid(Quote(text), " is not k8s-job:[CLUSTER/]NAMESPACE/NAME[@UID]");
    }
    v1::KubernetesJob& job = *resource.mutable_kubernetes_job();
    if (names.size() == 3) job.set_cluster(names[0]);
    job.set_namespace_(names[names.size() - 2]);
    const std::vector<std::string> last = absl::StrSplit(names.back(), absl::MaxSplits('@', 1));
    job.set_name(last[0]);
    if (last.size() == 2 && last[1].empty()) return Invalid(Quote(text), " has no uid after the @");
    if (last.size() == 2) job.set_uid(last[1]);
  } else if (kind == "gpu") {
    for (const absl::string_view id : absl::StrSplit(rest, ',')) {
      resource.mutable_gpu_claim()->add_ids(std::string(absl::StripAsciiWhitespace(id)));
    }
  } else if (kind == "device") {
    resource.mutable_device_claim()->set_path(halves.second);
  } else {
    return Invalid(Quote(text), " is not a resource; one starts with docker:, podman:, ",
                   "slurm-step:, k8s-job:, gpu: or device:");
  }
  RETURN_IF_ERROR(CheckResource(resource));
  return resource;
}

std::string ShowResource(const v1::Resource& resource) {
  switch (resource.kind_case()) {
    case v1::Resource::kContainers: {
      const v1::Containers& containers = resource.containers();
      return absl::StrCat(ChoiceName(v1::Containers::Engine_Name(containers.engine())), ":",
                          containers.has_label() ? "label=" : "", containers.label(),
                          containers.name());
    }
    case v1::Resource::kSlurmSteps: {
      const v1::SlurmSteps& steps = resource.slurm_steps();
      return absl::StrCat("slurm-step:", steps.has_tag() ? "*@" : "", steps.tag(), steps.id());
    }
    case v1::Resource::kKubernetesJob: {
      const v1::KubernetesJob& job = resource.kubernetes_job();
      return absl::StrCat("k8s-job:", job.cluster(), job.cluster().empty() ? "" : "/",
                          job.namespace_(), "/", job.name());
    }
    case v1::Resource::kHooks:
      return resource.hooks().name().empty() ? "hooks" : "hooks:" + resource.hooks().name();
    case v1::Resource::kGpuClaim:
      return "gpu:" + absl::StrJoin(resource.gpu_claim().ids(), ",");
    case v1::Resource::kDeviceClaim:
      return "device:" + resource.device_claim().path();
    case v1::Resource::KIND_NOT_SET:
      break;
  }
  return "a resource of an unknown kind";
}

absl::Status CheckResource(const v1::Resource& resource) {
  switch (resource.kind_case()) {
    case v1::Resource::kContainers:
      return Check(resource.containers());
    case v1::Resource::kSlurmSteps:
      return Check(resource.slurm_steps());
    case v1::Resource::kKubernetesJob:
      return Check(resource.kubernetes_job());
    case v1::Resource::kHooks:
      return Check(resource.hooks());
    case v1::Resource::kGpuClaim:
      return Check(resource.gpu_claim());
    case v1::Resource::kDeviceClaim:
      return Check(resource.device_claim());
    case v1::Resource::KIND_NOT_SET:
      break;
  }
  return Invalid("a resource has no kind that this release knows");
}

absl::Status CheckResources(const Repeated<v1::Resource>& resources) {
  if (resources.size() > kMostResources) {
    return Invalid("there are more than ", kMostResources, " resources");
  }
  for (const v1::Resource& resource : resources) RETURN_IF_ERROR(CheckResource(resource));
  return absl::OkStatus();
}

bool IsOffNode(const v1::Resource& resource) {
  if (resource.has_containers()) return !resource.containers().remote_host().empty();
  if (resource.has_hooks()) return !resource.hooks().check().empty();
  return !IsClaim(resource);
}

absl::Duration TimeoutOf(const v1::Hooks& hooks) {
  return hooks.has_timeout() ? FromProto(hooks.timeout()) : absl::Seconds(30);
}

}  // namespace allstop
