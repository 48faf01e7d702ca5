#include "common/part/engine_socket.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <functional>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "common/os/files.h"
#include "common/os/system.h"
#include "common/part/job_socket.h"

namespace allstop {
namespace {

constexpr char kHostVariable[] = "DOCKER_HOST";
// With one of these, a client would speak TLS to the socket.
constexpr std::array kTlsVariables = {"DOCKER_CERT_PATH", "DOCKER_TLS", "DOCKER_TLS_VERIFY"};
constexpr int kDeepestRedirection = 32;

// It is a symbolic link, since that appears whole, even on a full disk.
std::string OriginPath(const std::string& socket) { return socket + ".allstop-origin"; }

absl::StatusOr<Fd> StreamAt(const std::string& path, absl::string_view verb,
                            int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) return Invalid(path, " is too long for a socket");
  path.copy(address.sun_path, path.size());
  Fd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!fd.valid() || attach(fd.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
    return ErrnoError(absl::StrCat(verb, " ", path));
  }
  return fd;
}

}  // namespace

std::string EngineSocketPath(const std::string& runtime_directory) {
  constexpr char kName[] = "/docker.sock";
  const auto fits_a_url = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("/._-", c);
  };
  if (runtime_directory.size() + sizeof kName <= sizeof sockaddr_un().sun_path &&
      std::ranges::all_of(runtime_directory, fits_a_url)) {
    return runtime_directory + kName;
  }
  return absl::StrCat("/tmp/.allstop-", absl::Hex(std::hash<std::string>()(runtime_directory)),
                      kName);
}

std::string SocketOfHost(absl::string_view host) {
  return absl::ConsumePrefix(&host, "unix://") && absl::StartsWith(host, "/") ? std::string(host)
                                                                              : "";
}

Environment OriginIn(const Environment& environment) {
  Environment origin = environment;
  std::erase_if(origin, [](const auto& variable) {
    return variable.second.empty() || (variable.first != kHostVariable &&
                                       std::ranges::count(kTlsVariables, variable.first) == 0);
  });
  return origin;
}

Environment Redirection(const std::string& socket, const Environment& origin) {
  Environment changes = origin;
  for (auto& [name, value] : changes) value.clear();
  changes[kHostVariable] = "unix://" + socket;
  return changes;
}

absl::Status WriteOrigin(const std::string& socket, const Environment& origin) {
  const std::string path = OriginPath(socket);
  const std::string text = absl::BytesToHexString(MakeExecContext(origin, "/").SerializeAsString());
  if (utimensat(AT_FDCWD, path.c_str(), nullptr, AT_SYMLINK_NOFOLLOW) == 0 ||
      symlink(text.c_str(), path.c_str()) == 0) {
    return absl::OkStatus();
  }
  return ErrnoError("symlink " + path);
}

std::optional<Environment> ReadOrigin(const std::string& socket) {
  if (!socket.starts_with("/")) return std::nullopt;
  std::error_code error;
  const std::string text = std::filesystem::read_symlink(OriginPath(socket), error);
  wire::ExecContext context;
  if (error || !context.ParseFromString(absl::HexStringToBytes(text))) return std::nullopt;
  return OriginIn(EnvironmentOf(context));
}

bool UndoRedirections() {
  int depth = 0;
  for (; depth < kDeepestRedirection; ++depth) {
    const std::optional<Environment> origin = ReadOrigin(SocketOfHost(GetEnv(kHostVariable)));
    if (!origin) break;
    unsetenv(kHostVariable);
    for (const auto& [name, value] : *origin) {
      if (GetEnv(name.c_str()).empty()) setenv(name.c_str(), value.c_str(), 1);
    }
  }
  return depth > 0;
}

absl::StatusOr<Fd> BindStream(const std::string& path) {
  unlink(path.c_str());
  return StreamAt(path, "bind", bind);
}

absl::StatusOr<Fd> ConnectStream(const std::string& path) {
  return StreamAt(path, "connect to", connect);
}

}  // namespace allstop
