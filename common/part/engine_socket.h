// A part's engine socket stands in for Docker's. The job finds it in DOCKER_HOST, so the calls of
// any client reach the engine through a helper, which tells the keeper what they start.
//
// A link beside the socket has the variables that the job came with, called its origin. They are
// not kept in other variables, since launchers pass on DOCKER_HOST and drop what they do not know.
#pragma once

#include <optional>
#include <string>

#include "common/base/status.h"
#include "common/os/fd.h"
#include "common/os/subprocess.h"

namespace allstop {

inline constexpr char kUsualDockerSocket[] = "/var/run/docker.sock";

// `allstop-helper relay RUNTIME_DIRECTORY [confined]` serves the connection on its standard input.
inline constexpr char kRelayMode[] = "relay";
inline constexpr char kConfinedClient[] = "confined";

// It is in the runtime directory, unless clients could not take such a path.
std::string EngineSocketPath(const std::string& runtime_directory);

// The path in a value of DOCKER_HOST. Empty unless that is a Unix socket.
std::string SocketOfHost(absl::string_view host);

// Those of the variables that the socket takes the place of.
Environment OriginIn(const Environment& environment);

// What to set in an environment with this origin, for it to lead to the socket.
Environment Redirection(const std::string& socket, const Environment& origin);

absl::Status WriteOrigin(const std::string& socket, const Environment& origin);
// Unset if that is no part's engine socket.
std::optional<Environment> ReadOrigin(const std::string& socket);

// Undoes the redirections in this process's environment, those of outer parts too, so that it
// chooses the engine itself. Returns whether there were any.
bool UndoRedirections();

// A socket that is bound, but does not listen yet. It replaces whatever is at `path`.
absl::StatusOr<Fd> BindStream(const std::string& path);
absl::StatusOr<Fd> ConnectStream(const std::string& path);

}  // namespace allstop
