// What the CLI of Docker or Podman says about its engine and its containers.
#pragma once

#include <string>
#include <vector>

#include "agent/resources/shared/cli.h"
#include "allstop/v1/resource.pb.h"
#include "common/base/protos.h"

namespace allstop::resources {

// The labels of a job's container. The first is followed by a part's tag, the second holds
// the job's id, and the third the parts' keepers, with '+' between.
inline constexpr char kPartLabelPrefix[] = "allstop.part.";
inline constexpr char kJobLabel[] = "allstop.job";
inline constexpr char kKeepersLabel[] = "allstop.keepers";

// The value of a part's label starts with one of these if it stands for builds. No container has
// such a label, since an engine would give it to the image.
inline constexpr char kClassicBuildPrefix[] = "build-";
inline constexpr char kBuildStepsPrefix[] = "steps-";

// The restart policy "always" brings even a stopped container back at the next boot, and Podman 4
// cannot change it. So a job's container is created with this one, which is otherwise the same.
inline constexpr char kInPlaceOfAlways[] = "unless-stopped";

inline constexpr size_t kShortIdLength = 12;

// The key of a part's label.
std::string PartLabel(const std::string& runtime_directory);

// The containers of a classic build have this name in their /etc/hosts instead of the label. Empty
// for any other kind of containers.
std::string HostOfBuild(const v1::Containers& which);

struct EngineAddress {
  // Empty if the engine is on this machine.
  std::string remote_host;
  // Variables that keep the CLI on this engine when the user chooses another default.
  Environment pins;
  // The path of Docker's socket, if that is known.
  std::string socket;
  // False for a Podman that has no service.
  bool served = true;
  // The path of a socket that only the CLI is to use, as Podman's or one behind sudo.
  std::string cli_socket;
};

// The podman-docker package makes `docker` a script that runs podman, and some sites make it a
// link.
bool IsPodmanInDisguise(const std::string& program);

// `program` is the CLI with its global options. It runs with this process's environment.
EngineAddress LocateEngine(bool podman, const Argv& program);
// Here `program` begins with sudo, and ends with `options`. Since sudo passes no variable on, an
// option is added to keep it on a local engine.
EngineAddress LocateThroughSudo(bool podman, Argv& program, const Argv& options);

// Whether a builder of buildx runs its steps elsewhere than on this machine's engine. An empty name
// means the current one.
bool IsRemoteBuilder(const Cli& docker, const std::string& builder);

bool IsScript(const std::string& path);

// A context or a tunnel can be pointed elsewhere, and a wrapper may lead anywhere. So where an
// engine may be another machine's, this asks for that machine's name, and adds it to `address`.
void IdentifyEngine(const Argv& program, bool podman, EngineAddress& address);
// Fails if this process has the pins of such an address, and another machine answers.
absl::Status CheckIsSameEngine(const Cli& engine, bool podman);

// As the engine reports it.
struct Container {
  std::string id;
  std::string status;
  pid_t pid = 0;
  std::string started;
  std::string restart_policy;
  std::string stop_signal;
  // No process of the host or of another container can be seen from it.
  bool own_pids = false;
  // Its first process is the engine's init, which passes signals on to the command.
  bool init = false;
  bool may_kill = false;
  bool auto_remove = false;
  std::string name;
  std::string image;
  std::string extra_hosts;
  // A JSON object.
  std::string labels;

  bool Ended() const { return status == "exited" || status == "dead"; }
  bool Unstarted() const {
    return status == "created" || status == "configured" || status == "initialized";
  }
  bool Running() const {
    return status == "running" || status == "paused" || status == "restarting";
  }
  bool HasPolicy() const { return !restart_policy.empty() && restart_policy != "no"; }
  // Podman applies no policy to a container that it has begun to stop.
  bool MayRestart() const { return HasPolicy() && status != "stopping"; }

  // Takes KEY or KEY=VALUE. These two are for text that JSON does not escape.
  bool HasLabel(absl::string_view label) const;
  std::string Label(absl::string_view key) const;
};

// Whether `name` is this container's name or id. The engine would also take it for the start of
// some other container's id, however short.
bool IsNamed(absl::string_view id, absl::string_view names, const std::string& name);

// One for each of `names`.
absl::StatusOr<std::vector<Container>> Inspect(const Cli& engine, const Argv& names);

// Those that match, and those with a `known` id, which may have been renamed.
absl::StatusOr<std::vector<Container>> ListContainers(const Cli& engine,
                                                      const v1::Containers& which,
                                                      const Argv& known);

}  // namespace allstop::resources
