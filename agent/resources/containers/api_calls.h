// What the requests of Docker's API, and of Podman's own, mean for a job. Nothing here does I/O.
#pragma once

#include <functional>
#include <string>

#include "agent/resources/containers/tracking.h"
#include "common/base/status.h"

namespace allstop::resources {

struct ApiCall {
  enum class Action {
    kNothing,
    kCreate,
    kStart,
    kExec,
    // The client stays connected to the streams of a container or an exec.
    kAttach,
    // By the classic builder, if the engine is Docker.
    kBuild,
    kBuildKit,
    kSwarmService,
    // Podman starts containers that the request does not name.
    kPod,
  };

  Action action = Action::kNothing;
  // For kStart and kExec.
  std::string container;
  bool restarts = false;
  // It is Podman's own kind of request.
  bool libpod = false;
};

ApiCall ReadApiCall(absl::string_view method, absl::string_view target);

// Adds the marks to the body of a kCreate or kExec. The source of each bind mount goes through
// `mount_source`.
absl::StatusOr<std::string> MarkBody(
    const ApiCall& call, const std::string& body, const Marks& marks,
    const std::function<std::string(const std::string&)>& mount_source);

// The user that the body of a kExec names, if any.
std::string UserOfExec(const std::string& body);

// Tells an engine from others, given its answer to GET /info. The CLI prints the same in that
// format.
std::string PlaceOfEngine(const std::string& info);
inline constexpr char kPlaceFormat[] = "--format={{.Name}}:{{.DockerRootDir}}";

// These two take the engine's description of a container.
bool HasLabelIn(const std::string& description, const std::string& key);
bool HasNeverStarted(const std::string& description);
bool IsRunning(const std::string& description);

// The body of a response that reports an error.
std::string ApiError(const std::string& message);

}  // namespace allstop::resources
