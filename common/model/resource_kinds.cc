#include "common/model/resource_kinds.h"

#include <algorithm>
#include <utility>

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

using Mounts = ResourceTraits::Mounts;
using Role = ResourceTraits::Role;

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

ResourceTraits OffNodeWork(const v1::Resource& /*resource*/) { return {}; }

ResourceTraits Claim(const v1::Resource& /*resource*/) {
  return {.role = Role::kClaim, .off_node = false};
}

namespace unknown {

std::string Show(const v1::Resource& /*resource*/) { return "a resource of an unknown kind"; }

absl::Status Check(const v1::Resource& /*resource*/) {
  return Invalid("a resource has no kind that this release knows");
}

}  // namespace unknown

namespace ssh {

std::string Show(const v1::Resource& resource) {
  return "ssh:" + resource.ssh_commands().destination();
}

absl::Status Check(const v1::Resource& resource) {
  const std::string& destination = resource.ssh_commands().destination();
  if (destination.size() <= 1024 && Printable(destination) == destination) return absl::OkStatus();
  return Invalid(Quote(destination), " is not a destination of ssh");
}

// The socket of its connection is in the job's /tmp.
ResourceTraits Traits(const v1::Resource& /*resource*/) {
  return {.mounts = Mounts::kJobsIfPossible, .for_innermost_part = true, .takes_notices = true};
}

}  // namespace ssh

namespace containers {

absl::Status Parse(absl::string_view prefix, absl::string_view rest, v1::Resource& resource) {
  v1::Containers& which = *resource.mutable_containers();
  which.set_engine(prefix == "docker" ? v1::Containers::DOCKER : v1::Containers::PODMAN);
  const bool by_label = absl::ConsumePrefix(&rest, "label=");
  *(by_label ? which.mutable_label() : which.mutable_name()) = std::string(rest);
  return absl::OkStatus();
}

std::string Show(const v1::Resource& resource) {
  const v1::Containers& which = resource.containers();
  return absl::StrCat(ChoiceName(v1::Containers::Engine_Name(which.engine())), ":",
                      which.has_label() ? "label=" : "", which.label(), which.name());
}

absl::Status Check(const v1::Resource& resource) {
  const v1::Containers& which = resource.containers();
  if (which.engine() != v1::Containers::DOCKER && which.engine() != v1::Containers::PODMAN) {
    return Invalid("containers need an engine: DOCKER or PODMAN");
  }
  if (which.has_label()) return CheckWord(which.label(), "._-/=:@", "a container label");
  return CheckWord(which.name(), "._-", "a container's name or id");
}

// Podman keeps its containers in files, and `docker` may be Podman under another name.
ResourceTraits Traits(const v1::Resource& resource) {
  const bool podman = resource.containers().engine() == v1::Containers::PODMAN;
  return {.off_node = !resource.containers().remote_host().empty(),
          .mounts = podman ? Mounts::kJobsUnlessShimmed : Mounts::kJobsIfPossible,
          .supervisor = "conmon",
          .starts_shared_services = podman,
          .takes_notices = true};
}

void ClearOutput(v1::Resource& resource) { resource.mutable_containers()->clear_remote_host(); }

}  // namespace containers

namespace slurm {

absl::Status Parse(absl::string_view /*prefix*/, absl::string_view rest, v1::Resource& resource) {
  resource.mutable_slurm_steps()->set_id(std::string(rest));
  return absl::OkStatus();
}

std::string Show(const v1::Resource& resource) {
  const v1::SlurmSteps& steps = resource.slurm_steps();
  return absl::StrCat("slurm-step:", steps.has_tag() ? "*@" : "", steps.tag(), steps.id());
}

absl::Status Check(const v1::Resource& resource) {
  const v1::SlurmSteps& steps = resource.slurm_steps();
  if (steps.has_tag()) return CheckWord(steps.tag(), "._-", "a tag");
  const std::vector<absl::string_view> halves = absl::StrSplit(steps.id(), '.');
  const std::vector<absl::string_view> job = absl::StrSplit(halves[0], absl::MaxSplits('_', 1));
  if (halves.size() == 2 && IsNumber(job[0]) && IsNumber(job.back()) && IsNumber(halves[1])) {
    return absl::OkStatus();
  }
  return Invalid(Quote(steps.id()), " is not a Slurm step, such as 1234.0 or 1234_5.0");
}

ResourceTraits Traits(const v1::Resource& /*resource*/) {
  return {.takes_notices = true, .run_outlasts_launch = true};
}

}  // namespace slurm

namespace slurm_jobs {

absl::Status Parse(absl::string_view /*prefix*/, absl::string_view rest, v1::Resource& resource) {
  resource.mutable_slurm_jobs()->set_id(std::string(rest));
  return absl::OkStatus();
}

std::string Show(const v1::Resource& resource) {
  const v1::SlurmJobs& jobs = resource.slurm_jobs();
  return absl::StrCat("slurm-job:", jobs.has_tag() ? "*@" : "", jobs.tag(), jobs.id());
}

absl::Status Check(const v1::Resource& resource) {
  const v1::SlurmJobs& jobs = resource.slurm_jobs();
  if (jobs.has_tag()) return CheckWord(jobs.tag(), "._-", "a tag");
  const std::vector<absl::string_view> job = absl::StrSplit(jobs.id(), absl::MaxSplits('_', 1));
  if (IsNumber(job[0]) && IsNumber(job.back())) return absl::OkStatus();
  return Invalid(Quote(jobs.id()), " is not a Slurm job, such as 1234 or 1234_5");
}

}  // namespace slurm_jobs

namespace ray_jobs {

absl::Status Parse(absl::string_view /*prefix*/, absl::string_view rest, v1::Resource& resource) {
  resource.mutable_ray_jobs()->set_id(std::string(rest));
  return absl::OkStatus();
}

std::string Show(const v1::Resource& resource) {
  const v1::RayJobs& jobs = resource.ray_jobs();
  return absl::StrCat("ray-job:", jobs.has_tag() ? "*@" : "", jobs.tag(), jobs.id());
}

absl::Status Check(const v1::Resource& resource) {
  const v1::RayJobs& jobs = resource.ray_jobs();
  if (jobs.has_tag()) return CheckWord(jobs.tag(), "._-", "a tag");
  return CheckWord(jobs.id(), "._-:=+@", "a Ray job's submission id");
}

}  // namespace ray_jobs

namespace kubernetes {

absl::Status Parse(absl::string_view prefix, absl::string_view rest, v1::Resource& resource) {
  const std::string quoted = Quote(absl::StrCat(prefix, ":", rest));
  const std::vector<std::string> names = absl::StrSplit(rest, '/');
  if (names.size() != 2 && names.size() != 3) {
    return Invalid(quoted, " is not k8s-TYPE:[CLUSTER/]NAMESPACE/NAME[@UID]");
  }
  v1::KubernetesJob& job = *resource.mutable_kubernetes_job();
  if (prefix != "k8s-job") job.set_type(std::string(absl::StripPrefix(prefix, "k8s-")));
  if (names.size() == 3) job.set_cluster(names[0]);
  job.set_namespace_(names[names.size() - 2]);
  const std::vector<std::string> last = absl::StrSplit(names.back(), absl::MaxSplits('@', 1));
  job.set_name(last[0]);
  if (last.size() == 2 && last[1].empty()) return Invalid(quoted, " has no uid after the @");
  if (last.size() == 2) job.set_uid(last[1]);
  return absl::OkStatus();
}

std::string Show(const v1::Resource& resource) {
  const v1::KubernetesJob& job = resource.kubernetes_job();
  return absl::StrCat("k8s-", job.type().empty() ? "job" : job.type(), ":", job.cluster(),
                      job.cluster().empty() ? "" : "/", job.namespace_(), "/", job.name());
}

absl::Status Check(const v1::Resource& resource) {
  const v1::KubernetesJob& job = resource.kubernetes_job();
  if (!job.cluster().empty()) RETURN_IF_ERROR(CheckWord(job.cluster(), "._-", "a cluster's name"));
  RETURN_IF_ERROR(CheckWord(job.namespace_(), "-", "a Kubernetes namespace"));
  if (!job.uid().empty()) RETURN_IF_ERROR(CheckWord(job.uid(), "-", "a Kubernetes uid"));
  if (!job.type().empty()) RETURN_IF_ERROR(CheckWord(job.type(), ".-", "a Kubernetes type"));
  return CheckWord(job.name(), ".-", "the name of a Kubernetes object");
}

ResourceTraits Traits(const v1::Resource& resource) {
  return {.role = Role::kDrivenByHead, .awaits_parts = resource.kubernetes_job().uid().empty()};
}

}  // namespace kubernetes

namespace hooks {

std::string Show(const v1::Resource& resource) {
  return resource.hooks().name().empty() ? "hooks" : "hooks:" + resource.hooks().name();
}

absl::Status Check(const v1::Resource& resource) {
  const v1::Hooks& hooks = resource.hooks();
  if (!hooks.name().empty()) RETURN_IF_ERROR(CheckWord(hooks.name(), "._-", "a name for hooks"));
  const std::string all = absl::StrCat(hooks.stop(), hooks.kill(), hooks.check(), hooks.cleanup());
  if (all.empty()) return Invalid("the hooks have no command");
  if (all.size() > kLongestHook) return Invalid("the hooks are longer than 4 KiB; call a script");
  if (absl::StrContains(all, '\0')) return Invalid("a hook contains a NUL byte");
  if (!hooks.has_timeout()) return absl::OkStatus();
  return CheckDuration(hooks.timeout(), "hook timeout", absl::Milliseconds(100), absl::Minutes(10))
      .status();
}

// Nobody knows where the thing is that a `check` asks about. One run takes in up to four hooks.
ResourceTraits Traits(const v1::Resource& resource) {
  return {.role = Role::kCommands,
          .off_node = !resource.hooks().check().empty(),
          .mounts = Mounts::kJobs,
          .run_timeout = 4 * TimeoutOf(resource.hooks()) + absl::Seconds(5)};
}

void Abridge(v1::Resource& resource) {
  v1::Hooks named;
  named.set_name(resource.hooks().name());
  *resource.mutable_hooks() = std::move(named);
}

}  // namespace hooks

namespace gpus {

absl::Status Parse(absl::string_view /*prefix*/, absl::string_view rest, v1::Resource& resource) {
  for (const absl::string_view id : absl::StrSplit(rest, ',')) {
    resource.mutable_gpu_claim()->add_ids(std::string(absl::StripAsciiWhitespace(id)));
  }
  return absl::OkStatus();
}

std::string Show(const v1::Resource& resource) {
  return "gpu:" + absl::StrJoin(resource.gpu_claim().ids(), ",");
}

absl::Status Check(const v1::Resource& resource) {
  const v1::GpuClaim& claim = resource.gpu_claim();
  if (claim.ids().empty() || claim.ids_size() > kMostResources) {
    return Invalid("a claim takes 1 to ", kMostResources, " GPUs");
  }
  for (const std::string& id : claim.ids()) {
    const bool uuid = (absl::StartsWith(id, "GPU-") || absl::StartsWith(id, "MIG-")) &&
                      CheckWord(id, "-/", "").ok();
    const bool address = absl::StrContains(id, ':') && CheckWord(id, ":.", "").ok();
    if (!uuid && !address && !IsNumber(id) && (id != "all" || claim.ids_size() > 1)) {
      return Invalid(Quote(id), " is not a GPU's index, UUID or PCI address");
    }
  }
  return absl::OkStatus();
}

}  // namespace gpus

namespace devices {

absl::Status Parse(absl::string_view /*prefix*/, absl::string_view rest, v1::Resource& resource) {
  resource.mutable_device_claim()->set_path(std::string(rest));
  return absl::OkStatus();
}

std::string Show(const v1::Resource& resource) {
  return "device:" + resource.device_claim().path();
}

absl::Status Check(const v1::Resource& resource) {
  const std::string& path = resource.device_claim().path();
  if (absl::StartsWith(path, "/") && path.size() <= 1024 && Printable(path) == path) {
    return absl::OkStatus();
  }
  return Invalid(Quote(path), " is not the absolute path of a device");
}

}  // namespace devices

namespace unfollowed {

std::string Show(const v1::Resource& resource) {
  return "unfollowed:" + resource.unfollowed().description();
}

absl::Status Check(const v1::Resource& resource) {
  const std::string& text = resource.unfollowed().description();
  if (text.size() <= 1024 && Printable(text) == text) return absl::OkStatus();
  return Invalid(Quote(text), " does not describe unfollowed work");
}

}  // namespace unfollowed
}  // namespace

const std::vector<ResourceKind>& ResourceKinds() {
  static const auto* const kinds = new std::vector<ResourceKind>{
      {.id = v1::Resource::KIND_NOT_SET,
       .show = unknown::Show,
       .check = unknown::Check,
       .traits = OffNodeWork},
      {.id = v1::Resource::kSshCommands,
       .show = ssh::Show,
       .check = ssh::Check,
       .traits = ssh::Traits,
       .shims = {"ssh"},
       .no_follow_name = "ssh"},
      {.id = v1::Resource::kContainers,
       .prefixes = {"docker", "podman"},
       .parse = containers::Parse,
       .show = containers::Show,
       .check = containers::Check,
       .traits = containers::Traits,
       .shims = {"docker", "docker-compose", "podman", "sudo"},
       .wrapper = "sudo",
       .no_follow_name = "containers",
       .clear_output = containers::ClearOutput},
      {.id = v1::Resource::kSlurmSteps,
       .prefixes = {"slurm-step"},
       .parse = slurm::Parse,
       .show = slurm::Show,
       .check = slurm::Check,
       .traits = slurm::Traits,
       .shims = {"srun"}},
      {.id = v1::Resource::kSlurmJobs,
       .prefixes = {"slurm-job"},
       .parse = slurm_jobs::Parse,
       .show = slurm_jobs::Show,
       .check = slurm_jobs::Check,
       .traits = slurm::Traits,
       .shims = {"salloc", "sbatch"},
       .runner = {.program = "salloc", .covers = "srun"}},
      {.id = v1::Resource::kRayJobs,
       .prefixes = {"ray-job"},
       .parse = ray_jobs::Parse,
       .show = ray_jobs::Show,
       .check = ray_jobs::Check,
       .traits = OffNodeWork,
       .shims = {"ray"},
       .runner = {.program = "ray", .covers = "ray"}},
      {.id = v1::Resource::kKubernetesJob,
       .prefixes = {"k8s-job", "k8s-TYPE"},
       .parse = kubernetes::Parse,
       .show = kubernetes::Show,
       .check = kubernetes::Check,
       .traits = kubernetes::Traits,
       .shims = {"kubectl"}},
      {.id = v1::Resource::kHooks,
       .show = hooks::Show,
       .check = hooks::Check,
       .traits = hooks::Traits,
       .abridge = hooks::Abridge},
      {.id = v1::Resource::kGpuClaim,
       .prefixes = {"gpu"},
       .parse = gpus::Parse,
       .show = gpus::Show,
       .check = gpus::Check,
       .traits = Claim,
       .unclaimed = {{.resource = "gpu:all", .name = "gpus"}}},
      {.id = v1::Resource::kDeviceClaim,
       .prefixes = {"device"},
       .parse = devices::Parse,
       .show = devices::Show,
       .check = devices::Check,
       .traits = Claim},
      {.id = v1::Resource::kUnfollowed,
       .show = unfollowed::Show,
       .check = unfollowed::Check,
       .traits = OffNodeWork},
  };
  return *kinds;
}

const ResourceKind& KindOf(const v1::Resource& resource) {
  const auto row = std::ranges::find(ResourceKinds(), resource.kind_case(), &ResourceKind::id);
  return row == ResourceKinds().end() ? ResourceKinds().front() : *row;
}

absl::Duration TimeoutOf(const v1::Hooks& hooks) {
  return hooks.has_timeout() ? FromProto(hooks.timeout()) : absl::Seconds(30);
}

}  // namespace allstop
