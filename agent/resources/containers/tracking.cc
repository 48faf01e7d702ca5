#include "agent/resources/containers/tracking.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/strings/str_join.h"
#include "agent/resources/containers/owners.h"
#include "common/os/process.h"
#include "common/os/system.h"

namespace allstop::resources {
namespace {

constexpr char kEngineVariables[] =
    "ALL_PROXY CONTAINERS_CONF CONTAINERS_CONF_OVERRIDE CONTAINERS_STORAGE_CONF "
    "CONTAINER_CONNECTION CONTAINER_HOST CONTAINER_SSHKEY DBUS_SESSION_BUS_ADDRESS "
    "DOCKER_API_VERSION DOCKER_CERT_PATH DOCKER_CONFIG DOCKER_CONTEXT DOCKER_CUSTOM_HEADERS "
    "DOCKER_HOST DOCKER_TLS DOCKER_TLS_VERIFY HTTPS_PROXY HTTP_PROXY NO_PROXY "
    "PODMAN_CONNECTIONS_CONF SSH_AUTH_SOCK STORAGE_DRIVER STORAGE_OPTS XDG_CONFIG_HOME "
    "XDG_DATA_HOME XDG_RUNTIME_DIR http_proxy https_proxy no_proxy";
constexpr char kPathVariables[] =
    "CONTAINERS_CONF CONTAINERS_STORAGE_CONF DOCKER_CERT_PATH DOCKER_CONFIG "
    "PODMAN_CONNECTIONS_CONF";

// Whatever the call starts is no older than this.
uint64_t OwnStartTicks() { return IdOf(getpid()).value_or(ProcessId()).start_ticks; }

wire::TrackedResource TrackedOn(const Engine& engine) {
  Environment environment = PickVariables(kEngineVariables, kPathVariables);
  EngineAddress address = engine.address;
  IdentifyEngine(engine.program, engine.podman, address);
  for (const auto& [name, value] : address.pins) environment[name] = value;
  wire::TrackedResource tracked = TrackedThrough(engine.program, environment);
  v1::Containers& containers = *tracked.mutable_resource()->mutable_containers();
  containers.set_engine(engine.podman ? v1::Containers::PODMAN : v1::Containers::DOCKER);
  containers.set_remote_host(address.remote_host);
  return tracked;
}

// Gives each part the containers that have a label of its own, whose value starts with `prefix`.
absl::StatusOr<Marks> TrackLabelled(ShimCall& call, const Engine& engine, const char* prefix) {
  // An engine that turns the user away could never be checked, and the part would never end.
  const std::string filter = "--filter=label=" + PartLabel(call.parts[0].runtime_directory);
  const absl::Status probe = Cli(engine.program).Ask({"ps", "--quiet", filter}).status();
  if (!absl::IsDeadlineExceeded(probe)) RETURN_IF_ERROR(probe);

  wire::TrackedResource tracked = TrackedOn(engine);
  const std::string value = prefix + Fingerprint(tracked);
  Marks marks;
  Argv keepers;
  for (ShimCall::Part& part : call.parts) {
    keepers.push_back(KeeperAt(part.runtime_directory));
    tracked.set_memory(MemoryOfKeeper(keepers.back()).SerializeAsString());
    const std::string key = PartLabel(part.runtime_directory);
    tracked.mutable_resource()->mutable_containers()->set_label(absl::StrCat(key, "=", value));
    *part.attachment.add_tracked() = tracked;
    marks.labels.emplace_back(key, value);
  }
  marks.labels.emplace_back(kKeepersLabel, absl::StrJoin(keepers, "+"));
  return marks;
}

// Whether the part has made the container, and no other can have taken it since.
bool IsStillItsCreators(const Container& container, const std::string& runtime_directory) {
  const auto may_take_it = [&](const wire::ContainerClaim& claim) {
    return (claim.id().empty() || claim.id() == container.id) &&
           std::ranges::count(claim.keepers(), KeeperAt(runtime_directory)) == 0;
  };
  return container.HasLabel(PartLabel(runtime_directory)) &&
         std::ranges::none_of(ClaimsInSight(), may_take_it);
}

}  // namespace

absl::StatusOr<Marks> TrackCreate(ShimCall& call, const Engine& engine) {
  ASSIGN_OR_RETURN(Marks marks, TrackLabelled(call, engine, ""));
  if (const std::string job = GetEnv("ALLSTOP_JOB_ID"); !job.empty()) {
    marks.labels.emplace_back(kJobLabel, job);
    marks.variables.push_back("ALLSTOP_JOB_ID=" + job);
  }
  return marks;
}

// A container that exists cannot be labelled, so it is tracked by its id, and claimed.
absl::Status TrackStart(ShimCall& call, const Engine& engine, const std::string& container,
                        bool restarts) {
  ASSIGN_OR_RETURN(const std::vector<Container> found, Inspect(Cli(engine.program), {container}));
  const Container& named = found[0];
  const bool runs_below_caller = restarts && engine.podman && !engine.address.served;
  if (named.Running() && !runs_below_caller) {
    if (restarts && !named.HasLabel(PartLabel(call.parts[0].runtime_directory))) {
      call.HandOver("restart " + container);
    }
    return absl::OkStatus();
  }
  // Another job leaves a claimed container alone, so the keepers have to know of it first.
  wire::ContainerClaim& claim = *call.afterwards.add_claims();
  claim.set_id(named.id);
  for (ShimCall::Part& part : call.parts) {
    const std::string keeper = KeeperAt(part.runtime_directory);
    claim.add_keepers(keeper);
    if (named.HasLabel(PartLabel(part.runtime_directory))) continue;
    wire::TrackedResource& tracked = *part.attachment.add_tracked() = TrackedOn(engine);
    tracked.mutable_resource()->mutable_containers()->set_name(named.id);
    tracked.set_memory(MemoryOfKeeper(keeper, &named).SerializeAsString());
  }
  return absl::OkStatus();
}

absl::StatusOr<Marks> TrackExec(ShimCall& call, const Engine& engine, const std::string& container,
                                const std::string& user) {
  ASSIGN_OR_RETURN(const std::vector<Container> found, Inspect(Cli(engine.program), {container}));
  const Container& named = found[0];
  Marks marks;
  for (ShimCall::Part& part : call.parts) {
    if (IsStillItsCreators(named, part.runtime_directory)) continue;
    wire::TrackedResource& tracked = *part.attachment.add_tracked() = TrackedOn(engine);
    tracked.mutable_resource()->mutable_containers()->set_name(named.id);
    // A keeper takes resources for the same if they differ only in their memory.
    tracked.mutable_exec_context()->add_environment("ALLSTOP_ENTERED_AS=" + user);
    const size_t part_hash = std::hash<std::string>()(part.runtime_directory);
    marks.variables.push_back(
        absl::StrCat("ALLSTOP_EXEC_", absl::Hex(part_hash), "_", Fingerprint(tracked), "=1"));
    wire::ContainersMemory memory = MemoryOfKeeper(KeeperAt(part.runtime_directory), &named);
    memory.mutable_entered()->set_mark(marks.variables.back());
    memory.mutable_entered()->set_user(user);
    memory.mutable_entered()->set_since_ticks(OwnStartTicks());
    tracked.set_memory(memory.SerializeAsString());
  }
  return marks;
}

absl::StatusOr<Argv> TrackClassicBuild(ShimCall& call, const Engine& engine) {
  RETURN_IF_ERROR(TrackLabelled(call, engine, kClassicBuildPrefix).status());
  Argv hosts;
  for (const ShimCall::Part& part : call.parts) {
    hosts.push_back(HostOfBuild(part.attachment.tracked().rbegin()->resource().containers()));
  }
  return hosts;
}

void TrackBuildSteps(ShimCall& call, const Engine& engine) {
  wire::TrackedResource tracked = TrackedOn(engine);
  const std::string value = kBuildStepsPrefix + Fingerprint(tracked);
  wire::ContainersMemory memory;
  memory.set_builds_since_ticks(OwnStartTicks());
  tracked.set_memory(memory.SerializeAsString());
  tracked.add_launches()->set_id(call.BeginLaunch());
  for (ShimCall::Part& part : call.parts) {
    tracked.mutable_resource()->mutable_containers()->set_label(
        absl::StrCat(PartLabel(part.runtime_directory), "=", value));
    *part.attachment.add_tracked() = tracked;
  }
}

}  // namespace allstop::resources
