#include "agent/resources/containers/container_set.h"

#include <cstdlib>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "agent/resources/shared/matching.h"
#include "common/part/engine_socket.h"

namespace allstop::resources {
namespace {

// Anything shorter is more likely the name of a container that is yet to come, such as "db".
constexpr size_t kShortestPrefix = 4;

// Docker 20.10 ignores the context if DOCKER_HOST is set, even to nothing.
void Pin(const std::string& name, const std::string& value) {
  value.empty() ? unsetenv(name.c_str()) : setenv(name.c_str(), value.c_str(), 1);
}

}  // namespace

ContainerSet::ContainerSet(const wire::HelperRequest& request, wire::HelperResponse& response)
    : request_(request),
      which_(request.tracked().resource().containers()),
      engine_name_(which_.engine() == v1::Containers::PODMAN ? "podman" : "docker"),
      engine_(request.tracked().program().empty()
                  ? Argv{engine_name_}
                  : Argv(request.tracked().program().begin(), request.tracked().program().end())),
      response_(response) {}

absl::Status ContainerSet::Attach() {
  const bool podman = which_.engine() == v1::Containers::PODMAN;
  EngineAddress address = LocateEngine(podman, engine_.Command({}));
  IdentifyEngine(engine_.Command({}), podman, address);
  // The job may have named it with the address of an engine socket, which can end before the part.
  address.pins.merge(OriginIn(OwnEnvironment()));
  address.pins.try_emplace("DOCKER_HOST", "");
  for (const auto& [name, value] : address.pins) {
    Pin(name, value);
    memory_.add_pins(name + "=" + value);
  }
  *response_.mutable_resource() = request_.tracked().resource();
  response_.mutable_resource()->mutable_containers()->set_remote_host(address.remote_host);

  ASSIGN_OR_RETURN(std::vector<Container> containers, ListContainers(engine_, which_, {}));
  if (containers.empty() && which_.name().size() >= kShortestPrefix) {
    ASSIGN_OR_RETURN(const std::string ids, engine_.Ask({"ps", "--all", "--no-trunc", "--quiet"}));
    if (absl::StrContains("\n" + ids, "\n" + which_.name())) {
      return Invalid("that is the start of a container's id; give its name, or ", kShortIdLength,
                     " characters of the id");
    }
  }
  if (!containers.empty()) NoteMatch(response_);
  owners_.Claim(containers);
  Remember();
  owners_.TakeOutOthers(containers).IgnoreError();
  if (address.remote_host.empty()) NoteSeen(containers);
  return absl::OkStatus();
}

void ContainerSet::Recall() {
  if (!memory_.ParseFromString(response_.memory())) memory_.Clear();
  for (const std::string& pin : memory_.pins()) {
    const std::pair<std::string, std::string> halves = absl::StrSplit(pin, absl::MaxSplits('=', 1));
    Pin(halves.first, halves.second);
  }
}

absl::StatusOr<std::vector<Container>> ContainerSet::List() {
  Argv known;
  for (const auto& [id, record] : memory_.containers()) known.push_back(id);
  ASSIGN_OR_RETURN(std::vector<Container> containers, ListContainers(engine_, which_, known));
  if (!containers.empty()) NoteMatch(response_);
  if (!memory_.looked()) {
    for (const Container& container : containers) {
      RecordOf(container.id).set_first_run(container.started);
    }
    memory_.set_looked(true);
  }
  ASSIGN_OR_RETURN(const std::vector<Container> others, owners_.TakeOutOthers(containers));
  others_.clear();
  for (const Container& other : others) {
    memory_.mutable_containers()->erase(other.id);
    others_.push_back(other.name);
  }
  for (const Container& container : containers) RecordOf(container.id).set_name(container.name);
  if (which_.remote_host().empty()) NoteSeen(containers);
  return containers;
}

std::map<std::string, ContainerProcesses> ContainerSet::Processes() {
  std::vector<std::string> ids;
  for (const auto& [id, record] : memory_.containers()) ids.push_back(id);
  std::map<std::string, ContainerProcesses> processes = FindContainerProcesses(ids);
  // A job claims a container before it starts it, so this has to come second.
  for (const std::string& id : owners_.NewlyClaimed()) processes.erase(id);
  for (const auto& [id, found] : processes) {
    if (!found.members.empty()) RecordOf(id).set_had_processes(true);
  }
  return processes;
}

void ContainerSet::Warn(const Container& container, absl::string_view text) {
  response_.add_warnings(absl::StrCat(Show(container.name), " ", text));
}

void ContainerSet::NoteSeen(const std::vector<Container>& containers) {
  for (const Container& container : containers) {
    if (container.Running()) response_.set_seen(true);
  }
}

bool IsOver(const Container& container, const ContainerProcesses& processes) {
  return container.status == "removing" || (!container.MayRestart() && processes.members.empty() &&
                                            processes.dead.contains(container.pid));
}

}  // namespace allstop::resources
