// How a call that is about to start something on an engine becomes a resource of each part that it
// comes from. It is the same whether the call was read from the API or from a command line.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "agent/resources/containers/engine.h"
#include "agent/resources/shared/shim_call.h"
#include "common/base/status.h"

namespace allstop::resources {

struct Engine {
  // The CLI that checks it, with its global options.
  Argv program;
  bool podman = false;
  EngineAddress address;
};

// What has to be added to the call, so that what it starts can be found.
struct Marks {
  std::vector<std::pair<std::string, std::string>> labels;
  // NAME=VALUE.
  Argv variables;
};

// Each of these adds to the attachments of `call`. They fail if the CLI cannot ask the engine.

absl::StatusOr<Marks> TrackCreate(ShimCall& call, const Engine& engine);

// A container that is running already stays whose it is. To restart it hands the new run over,
// except that Podman without a service starts that among the job's own processes.
absl::Status TrackStart(ShimCall& call, const Engine& engine, const std::string& container,
                        bool restarts);

// `user` is empty for the container's own.
absl::StatusOr<Marks> TrackExec(ShimCall& call, const Engine& engine, const std::string& container,
                                const std::string& user);

// For Docker's classic builder. Returns the host names that mark the containers of its steps.
absl::StatusOr<Argv> TrackClassicBuild(ShimCall& call, const Engine& engine);

// For any other builder. It gives the call a launch, to be withdrawn if the build ends by itself.
void TrackBuildSteps(ShimCall& call, const Engine& engine);

}  // namespace allstop::resources
