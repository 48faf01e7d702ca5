#include "agent/resources/containers/shim.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "agent/resources/containers/command_line.h"
#include "agent/resources/containers/engine.h"
#include "agent/resources/containers/owners.h"
#include "agent/resources/shared/search_path.h"
#include "common/os/files.h"
#include "common/os/system.h"
#include "common/part/files.h"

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

bool IsScript(const std::string& path) {
  const Fd file = Open(path, O_RDONLY).value_or(Fd());
  std::string start(2, '\0');
  return read(file.get(), start.data(), start.size()) == 2 && start == "#!";
}

wire::TrackedResource TrackedOnEngine(const ShimCall& call, const Argv& program) {
  const bool podman = call.name == "podman";
  Environment environment = PickVariables(kEngineVariables, kPathVariables);
  const EngineAddress address = LocateEngine(podman, program);
  for (const auto& [name, value] : address.pins) environment[name] = value;
  wire::TrackedResource tracked = TrackedThrough(program, environment);
  v1::Containers& containers = *tracked.mutable_resource()->mutable_containers();
  containers.set_engine(podman ? v1::Containers::PODMAN : v1::Containers::DOCKER);
  containers.set_remote_host(address.remote_host);
  return tracked;
}

absl::Status Label(ShimCall& call, const Argv& program, const EngineLine& line) {
  const std::string first = kPartLabelPrefix + TagOf(call.parts[0].runtime_directory) + "=";
  const auto is_label = [&](const auto& word) {
    return absl::StartsWith(word, "--label=" + first);
  };
  if (std::any_of(call.arguments.begin(), call.arguments.end(), is_label)) return absl::OkStatus();

  wire::TrackedResource tracked = TrackedOnEngine(call, program);
  const std::string fingerprint = Fingerprint(tracked);
  // An engine that turns the user away could never be checked, and the part would never end.
  const absl::Status probe =
      Cli(program).Ask({"ps", "--quiet", "--filter=label=" + first}).status();
  if (!absl::IsDeadlineExceeded(probe)) RETURN_IF_ERROR(probe);

  Argv added;
  Argv keepers;
  for (auto& [runtime_directory, attachment] : call.parts) {
    keepers.push_back(KeeperAt(runtime_directory));
    tracked.set_memory(MemoryOfKeeper(keepers.back()));
    const std::string label =
        absl::StrCat(kPartLabelPrefix, TagOf(runtime_directory), "=", fingerprint);
    tracked.mutable_resource()->mutable_containers()->set_label(label);
    *attachment.add_tracked() = tracked;
    added.push_back("--label=" + label);
  }
  added.push_back(absl::StrCat("--label=", kKeepersLabel, "=", absl::StrJoin(keepers, "+")));
  if (const std::string job = GetEnv("ALLSTOP_JOB_ID"); !job.empty()) {
    added.push_back(absl::StrCat("--label=", kJobLabel, "=", job));
    added.push_back("--env=ALLSTOP_JOB_ID=" + job);
  }
  call.arguments.insert(call.arguments.begin() + static_cast<int>(line.after_verb), added.begin(),
                        added.end());
  return absl::OkStatus();
}

// For a container that exists, and so cannot be labelled.
absl::Status Follow(ShimCall& call, const Argv& program, const EngineLine& line,
                    const std::string& container) {
  const auto found = Inspect(Cli(program), {container});
  const bool starts = line.action == EngineLine::Action::kStart;
  if (starts) RETURN_IF_ERROR(found.status());
  const Container named = found.ok() ? found->front() : Container();
  wire::ContainerClaim claim;
  for (auto& [runtime_directory, attachment] : call.parts) {
    const bool labelled = named.HasLabel(kPartLabelPrefix + TagOf(runtime_directory));
    if (!starts && !labelled) {
      attachment.add_warnings(absl::StrCat(
          "the job ran ", call.name,
          " exec in a container that it did not create; that lasts as long as the container"));
    }
    if (!starts || named.Running()) continue;
    const std::string keeper = KeeperAt(runtime_directory);
    claim.add_keepers(keeper);
    if (labelled) continue;
    wire::TrackedResource& tracked = *attachment.add_tracked() = TrackedOnEngine(call, program);
    tracked.mutable_resource()->mutable_containers()->set_name(named.id);
    tracked.set_memory(MemoryOfKeeper(keeper, &named));
  }
  if (claim.keepers().empty()) return absl::OkStatus();
  claim.set_id(named.id);
  // Another job leaves a claimed container alone, so the keepers have to know of it first.
  *call.afterwards.add_claims() = std::move(claim);
  return absl::OkStatus();
}

}  // namespace

absl::Status ShimEngine(ShimCall& call) {
  const EngineLine line = ReadEngineLine(call.name == "podman", call.arguments, AbsolutePath("."));
  call.spare = line.proxies_signals;
  call.WarnUnfollowed(line.unfollowed);
  if (line.action == EngineLine::Action::kNothing || call.again) return absl::OkStatus();
  // A wrapper would lead to another shim, which would attach the same containers again.
  if (IsScript(call.real)) TakeShimsOffPath();
  Argv program = line.options;
  program.insert(program.begin(), call.real);
  if (line.action == EngineLine::Action::kCreate) return Label(call, program, line);
  for (const std::string& container : line.containers) {
    RETURN_IF_ERROR(Follow(call, program, line, container));
  }
  return absl::OkStatus();
}

}  // namespace allstop::resources
